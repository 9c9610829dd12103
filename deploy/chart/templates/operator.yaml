{{- /* `cargo lab dist` writes these files from `kreach operator manifests`, so that the two cannot differ. */}}
{{- $values := .Values }}
{{- $file := ternary "objects-cluster-api.json" "objects.json" $values.clusterAPI }}
{{- range $object := .Files.Get $file | fromJsonArray }}

{{- if eq $object.kind "CustomResourceDefinition" }}
  {{- /* Removing a definition would remove every mapping and allowlist with it. */}}
  {{- $_ := merge $object.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}

{{- /* The Role stays in kube-system, where aws-auth and the Lease are. */}}
{{- if has $object.kind (list "ServiceAccount" "Deployment") }}
  {{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
{{- end }}
{{- range $subject := $object.subjects }}
  {{- $_ := set $subject "namespace" $.Release.Namespace }}
{{- end }}

{{- if eq $object.kind "ServiceAccount" }}
  {{- $_ := set $object.metadata "annotations" $values.serviceAccountAnnotations }}
{{- end }}

{{- if eq $object.kind "Deployment" }}
  {{- $pod := $object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- $repository := required "set image.repository to where you have pushed the image" $values.image.repository }}
  {{- if regexMatch "[:@][^/]*$" $repository }}
  {{- fail "image.repository takes no tag; give that as image.tag" }}
  {{- end }}
  {{- $_ := set $container "image" (printf "%s:%s" $repository ($values.image.tag | default $.Chart.AppVersion)) }}
  {{- $_ := set $container "args" $values.args }}
  {{- $_ := set $container "env" $values.env }}
  {{- $_ := mergeOverwrite $container.resources $values.resources }}
  {{- $_ := mergeOverwrite $pod.nodeSelector $values.nodeSelector }}
  {{- $_ := set $pod "tolerations" $values.tolerations }}
  {{- $_ := set $pod "imagePullSecrets" $values.imagePullSecrets }}
  {{- $_ := set $object.spec "replicas" $values.replicas }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
