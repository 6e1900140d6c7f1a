# A node, and Orthanc as a trial PACS that routes every CT to it. See docs/deploy.md.
name: pulmonode

services:
  node:
    build: {context: .., dockerfile: docker/Dockerfile}
    image: pulmonode:local
    # Never a stranger's image of the same name.
    pull_policy: build
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}
    environment:
      TZ: ${TZ:-UTC}
    volumes:
      - node:/var/lib/pulmonode
      - ./trial/pulmonode.yaml:/var/lib/pulmonode/pulmonode.yaml:ro
    ports:
      - ${DICOM_ADDRESS:-127.0.0.1}:11112:11112
      - 127.0.0.1:8112:8112

  orthanc:
    image: jodogne/orthanc:1.12.11
    command: [/etc/trial/orthanc.json]
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?put one in docker/.env, as docs/deploy.md shows}
      # Without it, each image waits for a delayed acknowledgement.
      TCP_NODELAY: "1"
    volumes:
      - orthanc:/var/lib/orthanc/db
      - ./trial:/etc/trial:ro
    ports:
      - 127.0.0.1:4242:4242
      - 127.0.0.1:8042:8042

volumes:
  node:
  orthanc:

networks:
  default:
    ipam:
      # Fixed, because the node's settings name these addresses.
      config: [{subnet: 172.16.112.0/24, gateway: 172.16.112.1}]
