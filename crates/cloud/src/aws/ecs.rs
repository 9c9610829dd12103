//! ECS: the tasks that Session Manager can reach.

use serde::Deserialize;
use serde_json::json;

use super::{Aws, AwsError, Operation, Service};

pub const ECS: Service = Service { id: "ECS", name: "ecs" };
const TARGET_PREFIX: &str = "AmazonEC2ContainerServiceV20141113";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    task_arn: String,
    cluster_arn: String,
    #[serde(default)]
    containers: Vec<Container>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    runtime_id: Option<String>,
    #[serde(default)]
    managed_agents: Vec<Agent>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Agent {
    name: String,
    last_status: Option<String>,
}

impl Task {
    /// Its name in Session Manager, if a container runs the agent of ECS Exec. Its containers share one network.
    pub fn session_target(&self) -> Option<String> {
        let is_ready =
            |agent: &Agent| agent.name == "ExecuteCommandAgent" && agent.last_status.as_deref() == Some("RUNNING");
        let container = self.containers.iter().find(|container| container.managed_agents.iter().any(is_ready))?;
        let cluster = self.cluster_arn.rsplit('/').next()?;
        let task = self.task_arn.rsplit('/').next()?;
        Some(format!("ecs:{cluster}_{task}_{}", container.runtime_id.as_ref()?))
    }
}

/// Up to 100 of those that are meant to be running.
pub async fn tasks_of_service(aws: &Aws, cluster: &str, service: &str) -> Result<Vec<Task>, AwsError> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Reply {
        task_arns: Vec<String>,
        tasks: Vec<Task>,
    }
    let call = async |name, input| {
        aws.json::<Reply>(&Operation::read(ECS, name, format!("the ECS cluster {cluster}")), TARGET_PREFIX, &input)
            .await
    };
    let listed = call("ListTasks", json!({ "cluster": cluster, "serviceName": service })).await?.task_arns;
    if listed.is_empty() {
        return Ok(Vec::new());
    }
    Ok(call("DescribeTasks", json!({ "cluster": cluster, "tasks": listed })).await?.tasks)
}
