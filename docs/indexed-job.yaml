# Four ranks of examples/heat as a Kubernetes Indexed Job. This has never run on a real cluster: see clusters.md.
apiVersion: v1
kind: Service
metadata:
  name: heat
spec:
  clusterIP: None # headless, so that each pod has a name in DNS
  publishNotReadyAddresses: true
  selector:
    job-name: heat
---
apiVersion: batch/v1
kind: Job
metadata:
  name: heat
spec:
  completionMode: Indexed
  completions: 4 # these two and WORLD_SIZE must be equal
  parallelism: 4
  backoffLimit: 0 # a new pod cannot enter a job that has started
  template:
    spec:
      subdomain: heat # the Service
      restartPolicy: Never
      containers:
        - name: rank
          image: registry.example.com/heat:1 # yours
          command: [/heat]
          env:
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: WORLD_SIZE
              value: "4"
            - name: MASTER_ADDR
              value: heat-0.heat # JOB-0.SERVICE
            - name: MASTER_PORT
              value: "29500"
            - name: GEX_SECRET
              valueFrom:
                secretKeyRef:
                  name: heat
                  key: secret
