"""The status page, /health and /metrics. Of these modules, commands import only `users`."""
