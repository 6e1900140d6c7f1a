# The node of docker/compose.yaml. `pulmonode init` writes a file that shows the other keys.
senders:
  - {ae_title: ORTHANC, host: 172.16.112.0/24}

destinations:
  pacs: {ae_title: ORTHANC, host: orthanc, port: 4242}

# Orthanc has waited for the series to end.
series: {quiet_seconds: 5}

# Docker passes on the host's loopback port from the network's gateway. No other address gets the page.
status: {port: 8112, proxy: 172.16.112.1}
