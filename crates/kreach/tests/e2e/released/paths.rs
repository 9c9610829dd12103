//! Every public path of the last release. This is checked by compiling it, and no line may be removed.

#![expect(unused_imports, reason = "that a path resolves is the whole test")]

/// Names functions of a type without calling them.
macro_rules! has {
    ($owner:ident: $($function:ident),+) => {
        const _: () = {
            $(let _ = $owner::$function;)+
        };
    };
}

mod access {
    use kreach_access::api_failure;
}

mod access_allowlist {
    use kreach_access::allowlist::{
        Action, Allowlist, AllowlistReconciler, Audit, Caller, Clouds, Consent, DEFAULT_ADDRESS_SERVICE, Kind, Lease,
        Line, Options, Plan, Progress, Run, SideDoor, read,
    };

    has!(Action: name);
    has!(Clouds: new);
    has!(Kind: name);
    has!(Lease: address, end, hold);
    has!(Plan: changes, has_changes);
}

mod access_identity {
    use kreach_access::identity::{
        Access, Action, Applied, AwsAuth, Backend, Change, EksCluster, Fate, Finding, IdentityReconciler, Import,
        Login, Mapping, Migration, Mode, Observed, Place, Plan, Principal, Reason, Refusal, Request, Severity, Site,
        Source, Step, Version, load_mappings, owner_name,
    };

    has!(AwsAuth: from_manifest);
    has!(Backend: name);
    has!(Login: lacks_instance);
    has!(Migration: with);
    has!(Observed: ignores_aws_auth, import, lint, near_misses, who);
    has!(Plan: writes_nothing);
    has!(Request: new);
    has!(Site: advance_to, apply, caller, finish_interrupted, has_access_entry, interrupted, migrate, observe);
    has!(Site: plan, plan_migration, plan_rollback, previous_version, versions);
}

mod access_operator {
    use kreach_access::operator::{
        Context, Election, Installation, Metric, Metrics, Needs, Reconciler, Rule, Settings, manifests,
        ready_condition, run,
    };

    has!(Context: client, event, metrics, ready);
    has!(Metric: counter, gauge);
    has!(Metrics: add, clear, set);
    has!(Rule: named, new);
}

mod cloud {
    use kreach_cloud::{Object, path_segment, variable};
}

mod cloud_aws {
    use kreach_cloud::aws::{Aws, AwsError, AwsSettings, Operation, Partition, Refusal, Service};

    has!(Aws: assuming, call, credentials, custom_endpoint, endpoint, http, in_region, load, partition, region);
    has!(Aws: sign, through, with_keys);
    has!(AwsError: code);
    has!(Operation: action);
    has!(Partition: endpoint, of_region);
    has!(Refusal: explain, is_throttling, is_transient, read);
}

mod cloud_aws_ec2 {
    use kreach_cloud::aws::ec2::{
        EC2, Filter, Instance, InstanceState, NatAddress, NatGateway, NewRule, Rule, SecurityGroup, Vpc,
        authorize_ingress, create_tag, delete_tag, describe_instances, describe_nat_gateways, describe_rules,
        describe_security_groups, describe_vpcs, revoke_ingress,
    };

    has!(Filter: tags);
    has!(Rule: referenced_group);
    has!(Vpc: ranges);
}

mod cloud_aws_eks {
    use kreach_cloud::aws::eks::{
        AccessConfig, AccessEntries, AccessEntry, AccessScope, CertificateAuthority, Cluster, ConfigChange, EKS,
        NewAccessEntry, PolicyAssociation, Token, Update, UpdateStart, VpcConfig, cluster_resource, describe_cluster,
        tag_resource, token, untag_resource, update_cluster_config, wait_for_update,
    };

    has!(AccessEntries: associate, create, delete, describe, disassociate, list, policies, update);
    has!(Cluster: has_ipv6_endpoint);
}

mod cloud_aws_elb {
    use kreach_cloud::aws::elb::{LoadBalancer, describe_load_balancers, listener_ports};

    has!(LoadBalancer: exempts_private_link);
}

mod cloud_aws_iam {
    use kreach_cloud::aws::iam::{IAM, role_arn, user_arn};
}

mod cloud_aws_lambda {
    use kreach_cloud::aws::lambda::{Delivery, Function, InvokeError, LAMBDA, Output, invoke};

    has!(Function: as_str, region);
    has!(Output: next);
}

mod cloud_aws_s3 {
    use kreach_cloud::aws::s3::Bucket;

    has!(Bucket: get);
}

mod cloud_aws_secrets {
    use kreach_cloud::aws::secrets::{decrypt, parameter, region_of, secret_value};
}

mod cloud_aws_ssm {
    use kreach_cloud::aws::ssm::{SSM, Ticket, resume_session, start_session, terminate_session};
}

mod cloud_aws_sts {
    use kreach_cloud::aws::sts::{CallerIdentity, STS, caller_identity, whereabouts};
}

mod cloud_azure {
    use kreach_cloud::azure::{Account, Azure, ResourceId, Token};

    has!(Azure: default_subscription, load, through, token);
    has!(ResourceId: group, is_a, name, new, subscription);
}

mod cloud_azure_aks {
    use kreach_cloud::azure::aks::{KIND, SERVER_APPLICATION, kubeconfig};
}

mod cloud_azure_bastion {
    use kreach_cloud::azure::bastion::{Bastion, Gateway, KIND, Machine, Session};

    has!(Bastion: capacity, look_up, resource_id);
    has!(Gateway: create, delete, dial, open, to);
}

mod cloud_azure_blob {
    use kreach_cloud::azure::blob::{Access, Container, domain};

    has!(Container: get);
}

mod cloud_azure_vault {
    use kreach_cloud::azure::vault::{decrypt, secret};
}

mod cloud_cli {
    use kreach_cloud::cli::{CliError, output};
}

mod cloud_outscale {
    use kreach_cloud::outscale::{
        LoadBalancer, NatService, Net, Outscale, OutscaleError, Profile, Rule, SecurityGroup, Tag,
    };

    has!(LoadBalancer: ports);
    has!(NatService: addresses, is_pending);
    has!(Outscale: create_inbound_rule, create_tag, delete_inbound_rule, delete_tag, is_same_login);
    has!(Outscale: load_balancers, nat_services, nets, new, quota, region, security_groups);
    has!(OutscaleError: is_conflict, is_final_refusal);
    has!(Profile: endpoint_from_env, load);
    has!(Rule: member_groups);
}

mod input {
    use kreach_input::{InputError, MAX_FILE_BYTES, Text, nearest};

    has!(InputError: hint);
    has!(Text: as_str, error_at, error_in, from_bytes, misplaced_no_break_space, name, read, read_or_stdin);
    has!(Text: secret, unseen_fault);
}

mod net {
    use kreach_net::{Backoff, Dial, Direct, Failure, FailureKind, Io, Stream, Target, causes};

    has!(Backoff: new, next_delay, wait);
    has!(Failure: in_step, on_the_way, one_line, within);
    has!(Target: host, is_loopback, new, of_url, port);
}

mod net_http {
    use kreach_net::http::{Connector, HttpClient, HttpError, HyperStream, MAX_REPLY_BYTES, read_whole};

    has!(Connector: connect, new, with_server_name);
    has!(HttpClient: connector, fetch, new, send);
}

mod net_proxy {
    use kreach_net::proxy::{EnvironmentProxy, Proxy, ProxyUrl};

    has!(EnvironmentProxy: from_env);
    has!(Proxy: new);
    has!(ProxyUrl: parse, server);
}

mod net_tls {
    use kreach_net::tls::{Trust, connect, provider, read_pem};

    has!(Trust: client_config, client_config_as, from_file);
}

mod net_websocket {
    use kreach_net::websocket::{Message, UpgradeError, WebSocket, config, connect};
}

mod provider {
    use kreach_provider::{Guard, Protection, is_requested, serve};
}

mod reach {
    use kreach_reach::{Cluster, Tunnel, Ui};
}

mod reach_cluster {
    use kreach_reach::cluster::{ApiServer, Cluster, Credential, EksSpec, Identity, Proof, Step};

    has!(Cluster: close, connector, credential, eks, env, is_lazy, local_identity, name, new, prove, root);
    has!(Cluster: route_timeout, server, with_identity);
}

mod reach_config {
    use kreach_reach::config::{
        ClusterSpec, Config, DEFAULT_ROUTE_TIMEOUT, Entry, FILE_NAME, RouteTimeout, json_schema, locate,
    };

    has!(ClusterSpec: set_route);
    has!(Config: entry, load, parse);
}

mod reach_hops {
    use kreach_reach::hops::LocalIdentity;

    has!(LocalIdentity: generate);
}

mod reach_init {
    use kreach_reach::init::{Draft, drafts, render};
}

mod reach_on_demand {
    use kreach_reach::on_demand::{
        Merge, Merged, Proposal, Service, Settings, Slot, Status, credential, startup_report,
    };

    has!(Proposal: cluster, destination, document, new, route, store);
    has!(Service: close, open, start);
    has!(Slot: all, at, cluster, log, status, stop);
}

mod reach_tunnel {
    use kreach_reach::tunnel::{CAN_CHECK_OWNER, Trouble, TroubleKind, Tunnel, is_generated};

    has!(Tunnel: check_target, close, clusters, credential_plugin, cut_within, env, folder, forward, listener);
    has!(Tunnel: open, port, prove, sweep_beside, terraform_proxy_url, trouble, write_kubeconfig);
}

mod reach_tunnel_control {
    use kreach_reach::tunnel::control::{CredentialRequest, ask};
}

mod relay {
    use kreach_relay::main;
}

mod relay_wire {
    use kreach_relay::wire::{
        DecodeError, Decoder, Ending, Frame, Head, Headers, MAX_BODY_BYTES, MAX_UNSTREAMED_BYTES, PREAMBLE, Problem,
        ProblemKind, Request, Slice, VERSION,
    };

    has!(Decoder: next_frame, push);
    has!(Frame: encode_into);
    has!(Headers: to_map);
    has!(Request: decode, encode);
}
