/* Keeps together the code that a tunnel may never run.

   Linux maps a program 64 KiB at a time, so a function that runs brings its neighbours into memory. The compiler mixes
   the generic code of all crates, and without this an idle tunnel holds two thirds of the program.

   Each pattern is a crate or a module in a v0 symbol, which puts a name's length before it. A pattern that no longer
   matches costs memory and nothing else. */
SECTIONS
{
  /* The first pattern that matches wins. Equal functions are merged under any one of their names, so these small ones
     may be run whichever crate they name. Every command builds the whole command line. */
  .text.shared : {
    *(.text.*4core3ptr* .text.*4core3ops4drop* .text.*9drop_slow* .text.*7raw_vec* .text.*9vec_deque*)
    *(.text.*4core3str* .text.*5alloc3str* .text.*3Cow* .text.*7PathBuf* .text.*9hashbrown* .text.*8indexmap*)
    *(.text.*4http6header* .text.*4http7request7Builder* .text.*12clap_builder*)
  }

  .text.seldom : {
    /* Identity, allowlists, the audit and the operator */
    *(.text.*16kreach_allowlist*)
    *(.text.*15kreach_identity* .text.*15kreach_aws_auth* .text.*13kreach_access*)
    *(.text.*12kreach_audit* .text.*15kreach_operator* .text.*10kreach_k8s*)
    *(.text.*11k8s_openapi* .text.*9kube_core* .text.*12kube_runtime* .text.*11kube_client6client*)
    *(.text.*13jsonpath_rust* .text.*4pest* .text.*5regex* .text.*14regex_automata* .text.*12regex_syntax*)
    *(.text.*12aho_corasick*)

    /* Each cloud and its hops */
    *(.text.*16kreach_provision* .text.*6way_in*)
    *(.text.*12kreach_cloud5azure* .text.*13azure_bastion* .text.*3aks*)
    *(.text.*13kreach_google* .text.*3iap* .text.*3gke*)
    *(.text.*12kreach_cloud8outscale*)
    *(.text.*10aws_config* .text.*aws_smithy_* .text.*aws_sdk_* .text.*11aws_runtime* .text.*9aws_types*)
    *(.text.*12kreach_cloud3aws* .text.*9aws_sigv4* .text.*9quick_xml* .text.*9xmlparser* .text.*10regex_lite*)
    *(.text.*3ssm* .text.*6lambda* .text.*16instance_connect* .text.*3eks* .text.*13kreach_helper*)

    /* Terraform and Pulumi */
    *(.text.*16kreach_terraform* .text.*15kreach_provider* .text.*8hcl_edit* .text.*3hcl* .text.*6pulumi*)

    /* Commands that carry no connections */
    *(.text.*9on_demand* .text.*8commands4init* .text.*8commands5check* .text.*8commands6manual*)
    *(.text.*6schema* .text.*8schemars* .text.*13clap_complete* .text.*11clap_mangen* .text.*_3zip* .text.*9indicatif*)

    /* The HTTP client for clouds, threads, and errors and panics */
    *(.text.*10hyper_util6client*)
    *(.text.*12multi_thread* .text.*12BlockingTask* .text.*6ruzstd* .text.*11miniz_oxide* .text.*18tracing_subscriber*)
    *(.text.*4core3fmt5Debug* .text.*17annotate_snippets* .text.*6miette* .text.*5gimli* .text.*14rustc_demangle*)

    /* Sorting, which is inlined for each type, and the rarer keys and ciphers */
    *(.text.*4sort6stable*)
    *(.text.*4sort8unstable* .text.*4sort6shared*)
    *(.text.*13crypto_bigint* .text.*10num_bigint* .text.*10primeorder* .text.*3rsa* .text.*5pkcs5* .text.*3aes*)
  }
} INSERT AFTER .text;
