# Settings of a Pulmonode node. For research use only; not a medical device.
# Try them with `pulmonode check`, then start the node with `pulmonode serve`.
# Commented keys show their defaults or an example. Paths are relative to this file.

# What scanners and the PACS send to.
listener:
  ae_title: PULMONODE
  port: 11112
  # tls: {certificate: ./node.pem, key: ./node.key, client_ca: ./ca.pem}

# Who may send. Until one is listed, the node can be reached from this machine only.
senders:
  # - {ae_title: PACS, host: 192.0.2.10}
  # - {ae_title: CT1, host: 192.0.2.0/24}

# Where results go. Each destination has a queue of its own.
destinations:
  pacs:
    ae_title: PACS
    host: 127.0.0.1
    port: 4242
    # What it gets. There are also summary_pdf, and overlays of every slice.
    # objects: [anatomy_seg, opacities_seg, anatomy_sr, opacities_sr, summary_sr, pictures, not_analysed]
    # seg_type: binary    # or labelmap
    # empty_frames: false # true gives a SEG a frame on every slice
    # sr_title: private   # or standard
    # tls: {ca: ./ca.pem, certificate: ./node.pem, key: ./node.key}
    # commitment: true    # delivered only once the PACS has committed to it
  # cloud: {url: "https://pacs.example.org/dicom-web", token: {env: CLOUD_TOKEN}}
  # share: {folder: /mnt/research/lungs}

# Received images, results and the job table. It holds patient data; keep it on a local disk.
data_dir: ./data

# For `pulmonode worker` on other machines. Without it, the job table is SQLite in data_dir.
# database: {host: db.example.org, password: {env: PULMONODE_DATABASE_PASSWORD}}

# What is measured when no rule says otherwise: a shipped profile, or the path of your own.
profile: default

# Models from `pulmonode train prognosis`. Each adds its score to every report.
# models: [./models/death-in-a-year]

# A table of clinical values that you keep up to date, for PREDI-CO and for models that take covariates.
# clinical: {table: ./clinical.csv, within_hours: 48}

# The first rule that matches a series chooses its profile, its destinations or both.
rules:
  # The pneumonia profile adds scores that mean something only if the patient has pneumonia.
  # `affirms` passes over "no pneumonia", "rule out pneumonia", "pneumonia?" and the like.
  # It reads English; put the denials of another language under `unless`.
  - name: known pneumonia
    where:
      - attribute:
          - StudyDescription
          - ReasonForStudy
          - ReasonForTheRequestedProcedure
          - RequestAttributesSequence.ReasonForTheRequestedProcedure
        affirms: [pneumonia, bronchopneumonia, covid, covid19]
        # These go by the name of pneumonia but are not infections.
        unless: [interstitial, organizing, organising, eosinophilic, lipoid]
    profile: pneumonia
  # By default the best chest series of each study is analysed. `series` can also be all, none, or names.
  # - name: urgent, every reconstruction
  #   called: PULMO_STAT
  #   priority: 10
  #   series: all

series:
  # How long a study must be quiet before its series are taken.
  quiet_seconds: 20
  # The same for a series that looks unfinished: an open association, a gap, lungs cut off.
  # patience_seconds: 200

# For `pulmonode retrieve`, and for a PACS that cannot route. The source is the only C-STORE destination,
# unless you name one.
# retrieval:
#   source: pacs
#   method: auto    # get, move, or C-GET where the PACS offers it
#   studies_per_minute: 20
#   schedule: {every_minutes: 5}

# The status page, /health and /metrics. Without tls or proxy, they answer on this machine only.
# status: {port: 8112, tls: {certificate: ./node.crt, key: ./node.key}}

# log_format: json

# analysis: {time_limit_seconds: 900, memory_limit_gb: 8, tries: 3, only_workers: false}
# delivery: {first_retry_seconds: 2, longest_retry_seconds: 60, timeout_seconds: 120}

# Days after a job's end. Pending work never expires. Without history_days, jobs and measurements stay.
# retention: {images_days: 7, results_days: 30, history_days: 3650}

# Hold every result until `pulmonode jobs release` lets it go.
# trial: true
