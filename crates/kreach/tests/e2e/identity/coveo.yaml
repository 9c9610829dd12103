# The names, schema and rights that an installation of coveo's aws-auth operator has, as far as a takeover meets them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: iamidentitymappings.iamauthenticator.k8s.aws }
spec:
  group: iamauthenticator.k8s.aws
  scope: Cluster
  names: { kind: IAMIdentityMapping, plural: iamidentitymappings, singular: iamidentitymapping, categories: [all] }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              oneOf: [{ required: [rolearn, username] }, { required: [userarn, username] }]
              properties:
                rolearn: { type: string }
                userarn: { type: string }
                username: { type: string }
                groups: { type: array, items: { type: string } }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: auth-operator-role-cluster }
rules: [{ apiGroups: [""], resources: [configmaps], verbs: [get, patch, update] }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: auth-operator-rolebinding-cluster }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: auth-operator-role-cluster }
subjects: [{ kind: ServiceAccount, name: auth-operator, namespace: kube-system }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: auth-operator, namespace: kube-system }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector: { matchLabels: { app: auth-operator } }
  template:
    metadata: { labels: { app: auth-operator } }
    spec:
      serviceAccountName: auth-operator
      containers:
        - name: operator
          image: aws_auth_eks_crd
          args: [--verbose, "--liveness=http://0.0.0.0:8080/healthz", --standalone]
