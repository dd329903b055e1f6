# nomad job run -var policy=refund-agent -var 'command=["python3", "/opt/agent/main.py"]' agent.nomad.hcl
# nomad job dispatch -meta tenant=acme agent task.json

# Whoever registers the job chooses these. Whoever dispatches it gives only a tenant and the standard input.
variable "policy" {
  type = string
}

variable "command" {
  type = list(string)
}

variable "user" {
  description = "An account on the nodes that the policy names in AllowUsers="
  default     = "agents"
}

job "agent" {
  type = "batch"

  parameterized {
    payload       = "required"
    meta_required = ["tenant"]
  }

  constraint {
    attribute = "${meta.unitbox}"
    value     = "true"
  }

  group "agent" {
    # An agent that failed may have paid already. Whether it runs again is for the dispatcher to decide.
    restart {
      attempts = 0
      mode     = "fail"
    }

    reschedule {
      attempts  = 0
      unlimited = false
    }

    disconnect {
      lost_after = "12h"
      replace    = false
    }

    task "run" {
      driver = "raw_exec"
      user   = var.user

      dispatch_payload {
        file = "input"
      }

      # The tenant reaches the shell in a variable, never as part of the script.
      config {
        command = "/bin/sh"
        args = concat([
          "-c",
          "exec unitbox run --pipe --policy=\"$0\" --unit=\"$NOMAD_ALLOC_ID\" --tenant=\"$NOMAD_META_tenant\" -- \"$@\" <\"$NOMAD_TASK_DIR/input\"",
          var.policy,
        ], var.command)
      }

      # Time for the command to end, its tokens to be revoked and its changes to be sealed.
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"

      # For placement only: the run is outside the task's cgroup, and its policy limits it. Keep the two alike.
      resources {
        cpu    = 100
        memory = 1024
      }
    }
  }
}
