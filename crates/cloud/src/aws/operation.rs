//! Names AWS's services and their calls.

#[derive(Debug, Clone, Copy)]
pub struct Service {
    /// The model's `serviceId`, from which `AWS_ENDPOINT_URL_<SERVICE>` is named.
    pub id: &'static str,
    /// The endpoint prefix, which is also the signing name and the IAM prefix.
    pub name: &'static str,
}

/// One call, described well enough to retry it safely and to say which permission it lacks.
#[derive(Debug, Clone)]
pub struct Operation {
    pub service: Service,
    pub name: &'static str,
    pub resource: String,
    pub(super) repeatable: bool,
}

impl Operation {
    /// A call that does no harm if it runs twice.
    pub fn read(service: Service, name: &'static str, resource: impl Into<String>) -> Self {
        Self { service, name, resource: resource.into(), repeatable: true }
    }

    /// A call that is retried only when it certainly did not run.
    pub fn write(service: Service, name: &'static str, resource: impl Into<String>) -> Self {
        Self { service, name, resource: resource.into(), repeatable: false }
    }

    /// As IAM names it.
    pub fn action(&self) -> String {
        format!("{}:{}", self.service.name, self.name)
    }
}
