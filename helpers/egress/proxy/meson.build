egress_sources += files('audit-queue.c', 'budgets.c', 'notices.c', 'proxy.c', 'questions.c')
