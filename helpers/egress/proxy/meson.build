egress_sources += files('audit-queue.c', 'budgets.c', 'ceilings.c', 'hiding.c', 'notices.c', 'proxy.c', 'questions.c')
