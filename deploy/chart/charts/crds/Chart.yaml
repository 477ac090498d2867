apiVersion: v2
name: crds
description: The operator's CRDs. They are a chart of their own so that an install of only the guard has none
version: 0.1.0
