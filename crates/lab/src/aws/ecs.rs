//! A stand-in for ECS, with one cluster that has one service.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::{ACCOUNT, Call, Cloud, REGION, Service};
use crate::lock;
use crate::serve::{self, Response};

#[derive(Default)]
pub struct Ecs {
    pub tasks: Mutex<Vec<Task>>,
}

pub struct Task {
    pub id: &'static str,
    /// Whether its second container runs the agent of ECS Exec. Its first never does.
    pub has_agent: bool,
}

impl Ecs {
    pub const CLUSTER: &str = "my_tools";
    pub const SERVICE: &str = "jump";

    pub fn start(cloud: &Cloud) -> Arc<Self> {
        let ecs = Arc::new(Self::default());
        cloud.serve(ecs.clone());
        ecs
    }

    fn reply(&self, call: &Call) -> Option<Response> {
        let input = call.json();
        let tasks = lock(&self.tasks);
        Some(match &*call.action().filter(|_| call.service == "ecs")? {
            _ if input["cluster"] != Self::CLUSTER => call.error(400, "ClusterNotFoundException", "Cluster not found."),
            "ListTasks" if input["serviceName"] != Self::SERVICE => {
                call.error(400, "ServiceNotFoundException", "Service not found.")
            }
            "ListTasks" => serve::json(200, &json!({ "taskArns": tasks.iter().map(Task::arn).collect::<Vec<_>>() })),
            "DescribeTasks" => match input["tasks"].as_array().filter(|asked| !asked.is_empty()) {
                Some(asked) => {
                    let found = tasks.iter().filter(|task| asked.contains(&json!(task.arn())));
                    serve::json(200, &json!({ "tasks": found.map(Task::describe).collect::<Vec<_>>(), "failures": [] }))
                }
                None => call.error(400, "InvalidParameterException", "Tasks cannot be empty."),
            },
            _ => return None,
        })
    }
}

impl Task {
    fn arn(&self) -> String {
        format!("arn:aws:ecs:{REGION}:{ACCOUNT}:task/{}/{}", Ecs::CLUSTER, self.id)
    }

    fn describe(&self) -> Value {
        let agent =
            json!({ "name": "ExecuteCommandAgent", "lastStatus": if self.has_agent { "RUNNING" } else { "STOPPED" } });
        json!({
            "taskArn": self.arn(),
            "clusterArn": format!("arn:aws:ecs:{REGION}:{ACCOUNT}:cluster/{}", Ecs::CLUSTER),
            "enableExecuteCommand": true,
            "containers": [
                { "name": "init", "runtimeId": format!("{}-1", self.id) },
                { "name": "main", "runtimeId": format!("{}-2", self.id), "managedAgents": [agent] },
            ],
        })
    }
}

impl Service for Ecs {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move { self.reply(call) })
    }
}
