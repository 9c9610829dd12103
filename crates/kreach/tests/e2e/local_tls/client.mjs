// Creates a ConfigMap and watches for it, with the official Node client.
import { createRequire } from "node:module";

const k8s = createRequire(`${process.argv[2]}/`)("@kubernetes/client-node");
const namespace = process.argv[3];
const config = new k8s.KubeConfig();
config.loadFromDefault();
const body = { metadata: { name: "from-node" } };
await config.makeApiClient(k8s.CoreV1Api).createNamespacedConfigMap({ namespace, body });
const onEvent = (type, object) => {
  console.log(type, object.metadata.name);
  process.exit(0);
};
const onEnd = (error) => {
  console.error(error);
  process.exit(1);
};
await new k8s.Watch(config).watch(`/api/v1/namespaces/${namespace}/configmaps`, {}, onEvent, onEnd);
