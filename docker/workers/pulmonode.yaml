# The node and the workers of docker/compose.workers.yaml: ../trial/pulmonode.yaml, and two more keys.
senders:
  - {ae_title: ORTHANC, host: 172.16.112.0/24}
destinations:
  pacs: {ae_title: ORTHANC, host: orthanc, port: 4242}
series: {quiet_seconds: 5}
status: {port: 8112, proxy: 172.16.112.1}

database: {host: postgres, name: pulmonode, user: pulmonode, password: {env: DATABASE_PASSWORD}}
analysis: {only_workers: true}
