# Itemsets from examples/orders.csv, on two workers. The file must be on the claim of claim.yaml.
apiVersion: fimjob.dev/v1alpha1
kind: FIMJob
metadata:
  name: orders
spec:
  input:
    path: /data/orders.csv
    basketColumns: [order_id]
    itemColumn: product
    where: ["quantity > 0"]
    maxBasketSize: 30
  itemsets:
    minSupport: 1%
  output:
    path: /data/results/orders
  workers: {count: 2, memory: 512Mi, cpu: 1}
  volumes:
    - {claimName: datasets, mountPath: /data}
