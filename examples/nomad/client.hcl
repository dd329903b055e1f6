# Part of the configuration of each Nomad client that has unitbox.
client {
  meta {
    unitbox = "true"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
    # No job may run as root, outside any sandbox.
    denied_host_uids = "0"
  }
}
