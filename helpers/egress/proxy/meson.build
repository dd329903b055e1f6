egress_sources += files('audit-queue.c', 'budgets.c', 'hiding.c', 'notices.c', 'proxy.c', 'questions.c')
