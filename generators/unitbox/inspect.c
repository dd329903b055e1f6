#include "inspect.h"

#include "launch/access.h"
#include "report.h"

int inspect_policy(const PolicySource *source, Policy **ret) {
    AUTO_FREE char *refusal = NULL;

    int r = access_load_to_inspect(source, ret, &refusal);
    if (refusal)
        report_line("you could not run it: %s", refusal);
    return r;
}
