# A kind cluster whose nodes all see the directory build/data, which must exist. Use it from the root of the checkout.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraMounts: [{hostPath: build/data, containerPath: /fimjob-data}]
  - role: worker
    extraMounts: [{hostPath: build/data, containerPath: /fimjob-data}]
  - role: worker
    extraMounts: [{hostPath: build/data, containerPath: /fimjob-data}]
