apiVersion: v2
name: fimjob
description: An operator that mines frequent itemsets, pairs and association rules inside a fixed memory limit
type: application
version: 0.4.3
appVersion: 0.4.3
# A Job's successPolicy is on by default from 1.31.
kubeVersion: ">=1.31.0-0"
