# Input, work directory and result on S3, with no volume. Put in your own bucket, region and endpoint, and create the keys:
#   kubectl create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: fimjob.dev/v1alpha1
kind: FIMJob
metadata:
  name: orders-s3
spec:
  input:
    path: s3://my-bucket/orders.csv
    basketColumns: [order_id]
    itemColumn: product
    where: ["quantity > 0"]
    maxBasketSize: 30
  itemsets:
    minSupport: 1%
  output:
    path: s3://my-bucket/results/orders
  workers: {count: 2, memory: 512Mi, cpu: 1}
  pod:
    env:
      - {name: AWS_REGION, value: us-east-1}
      # For a server other than Amazon's, such as SeaweedFS, MinIO or Ceph.
      - {name: AWS_ENDPOINT_URL, value: "http://s3.storage.svc:8333"}
    envFrom:
      - secretRef: {name: s3}
    # With a workload identity, name its account in place of envFrom:
    # serviceAccountName: miner
