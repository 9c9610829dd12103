//! One call to AWS as a value, so that a plan can hold it before it is made.

use http::Method;
use kreach_cloud::aws::ec2::{self, EC2};
use kreach_cloud::aws::iam::{self, IAM};
use kreach_cloud::aws::lambda::LAMBDA;
use kreach_cloud::aws::ssm::{self, SSM};
use kreach_cloud::aws::{Aws, AwsError, Operation, Service};
use kreach_net::Failure;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::way::Tags;

const LOGS: Service = Service { id: "CloudWatch Logs", name: "logs" };
const ABSENT: [&str; 3] = ["NoSuchEntity", "ResourceNotFoundException", "InvalidDocument"];

#[derive(Clone)]
pub(crate) struct Call {
    service: Service,
    pub name: &'static str,
    input: Input,
}

#[derive(Clone)]
enum Input {
    Query { version: &'static str, parameters: Vec<(String, String)> },
    Json { prefix: &'static str, body: Value },
    Rest { method: Method, path: String, body: Option<Value> },
}

impl Call {
    pub(crate) fn ec2(name: &'static str) -> Self {
        Self { service: EC2, name, input: Input::Query { version: ec2::VERSION, parameters: Vec::new() } }
    }

    pub(crate) fn iam(name: &'static str) -> Self {
        Self { service: IAM, name, input: Input::Query { version: iam::VERSION, parameters: Vec::new() } }
    }

    pub(crate) fn logs(name: &'static str, body: Value) -> Self {
        Self { service: LOGS, name, input: Input::Json { prefix: "Logs_20140328", body } }
    }

    pub(crate) fn ssm(name: &'static str, body: Value) -> Self {
        Self { service: SSM, name, input: Input::Json { prefix: ssm::TARGET_PREFIX, body } }
    }

    /// `path` follows `/functions`.
    pub(crate) fn lambda(name: &'static str, method: Method, path: &str, body: Option<Value>) -> Self {
        Self {
            service: LAMBDA,
            name,
            input: Input::Rest { method, path: format!("/2015-03-31/functions{path}"), body },
        }
    }

    /// Adds a parameter to a call of EC2 or IAM.
    pub(crate) fn with(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        if let Input::Query { parameters, .. } = &mut self.input {
            parameters.push((key.into(), value.to_string()));
        }
        self
    }

    pub(crate) fn with_iam_tags(self, tags: &Tags) -> Self {
        self.with_tag_list("Tags.member", tags)
    }

    /// Tags each of these kinds of resource, from the moment that it exists.
    pub(crate) fn with_ec2_tags(self, kinds: &[&str], tags: &Tags) -> Self {
        (1..).zip(kinds).fold(self, |call, (n, kind)| {
            call.with(format!("TagSpecification.{n}.ResourceType"), kind)
                .with_tag_list(&format!("TagSpecification.{n}.Tag"), tags)
        })
    }

    fn with_tag_list(self, list: &str, tags: &Tags) -> Self {
        (1..).zip(tags).fold(self, |call, (n, (key, value))| {
            call.with(format!("{list}.{n}.Key"), key).with(format!("{list}.{n}.Value"), value)
        })
    }

    /// As IAM names it.
    pub(crate) fn action(&self) -> String {
        format!("{}:{}", self.service.name, self.name)
    }

    /// `None` if the resource does not exist.
    pub(crate) async fn read<T: DeserializeOwned>(self, aws: &Aws, resource: &str) -> Result<Option<T>, Failure> {
        match self.send(aws, &Operation::read(self.service, self.name, resource)).await {
            Err(error) if error.code().is_some_and(|code| ABSENT.contains(&code)) => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }

    /// It is sent again only if it certainly did not run.
    pub(crate) async fn write<T: DeserializeOwned>(&self, aws: &Aws, resource: &str) -> Result<T, AwsError> {
        self.send(aws, &Operation::write(self.service, self.name, resource)).await
    }

    async fn send<T: DeserializeOwned>(&self, aws: &Aws, operation: &Operation) -> Result<T, AwsError> {
        let region = if self.service.name == IAM.name { aws.partition().home_region } else { aws.region() };
        let aws = aws.in_region(region).map_err(kreach_net::http::HttpError::NotSent)?;
        match &self.input {
            Input::Query { version, parameters } => aws.query(operation, version, parameters).await,
            Input::Json { prefix, body } => aws.json(operation, prefix, body).await,
            Input::Rest { method, path, body } => aws.rest_json(operation, method.clone(), path, body.as_ref()).await,
        }
    }
}
