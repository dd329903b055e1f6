# The manual is docs/. Each reference page there is also a man page.
pages = {
    'command.md': ['unitbox.1', 'run an agent in a sandbox, as a transient systemd unit'],
    'policy.md': ['unitbox.policy.5', 'what a run may do'],
    'agents.md': ['unitbox.agent.5', 'permanent and scheduled agents'],
    'audit.md': ['unitbox.audit.7', 'the events and fields that runs leave in the journal'],
    'verify.md': ['unitbox.verify.7', 'check that the audit is whole'],
    'broker.md': ['unitbox-broker.8', 'start agent runs for callers other than root'],
    'credentials.md': ['unitbox.credentials.7', 'tokens that the agent uses and never holds'],
    'tokens.md': ['unitbox.tokens.7', 'where the token of a credential comes from'],
    'swap.md': ['unitbox.swap.7', 'how the proxy puts a token into a request and keeps it out of the reply'],
    'ssh.md': ['unitbox.ssh.7', 'git and ssh with a key that the agent never holds'],
    'files.md': ['unitbox.files.7', 'review and apply the changes of a run'],
    'images.md': ['unitbox.images.7', 'a container image as the system of a run'],
    'caches.md': ['unitbox.caches.7', 'folders that last from run to run'],
    'storage.md': ['unitbox.storage.7', 'how changes are stored, and who reads them'],
    'home.md': ['unitbox.home.7', 'a home that lasts from run to run'],
    'workspaces.md': ['unitbox.workspaces.7', 'snapshots, hidden files and git in a run'],
    'own-files.md': ['unitbox.own-files.7', 'the files and programs of the caller that a run gets'],
    'sandboxes.md': ['unitbox.sandboxes.7', 'exec, attach, logs, cp, pause and publish'],
    'paths.md': ['unitbox.paths.7', 'which links and folders a path may pass'],
    'network.md': ['unitbox.network.7', 'what a run may reach'],
    'databases.md': ['unitbox.databases.7', 'PostgreSQL without the password, a statement at a time'],
    'budgets.md': ['unitbox.budgets.7', 'limits on requests, amounts and model tokens'],
    'approvals.md': ['unitbox.approvals.7', 'requests that wait for a person'],
    'conditions.md': ['unitbox.conditions.7', 'judge what a request says'],
    'generator.md': ['unitbox-agent-generator.8', 'make services and timers of agent files'],
    'narrowing.md': ['unitbox.narrowing.7', 'learn, test and amend a policy'],
    'operating.md': ['unitbox.operating.7', 'reload policies, rotate secrets, select runs and read metrics'],
    'shipped.md': ['unitbox.shipped.7', 'the policies and profiles that come with unitbox'],
}

lowdown = find_program('lowdown', required: get_option('man'))
links = []
foreach source, page : pages
    links += source + '=' + page[0]
endforeach
foreach source, page : lowdown.found() ? pages : {}
    custom_target(
        input: '../docs' / source, output: page[0], capture: true,
        command: [find_program('page.py'), lowdown, meson.project_version(), page, '@INPUT@', links],
        install: true, install_dir: get_option('mandir') / 'man' + page[0].split('.')[-1],
    )
endforeach
