# operator.yaml is the output of `kreach operator manifests --any-namespace`; a test keeps the two in step.
# In your overlay, point the image named `kreach` at your registry.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - operator.yaml
