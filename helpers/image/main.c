/* unitbox-image NAME [replace]: adds the image on its standard input. On standard output it answers with the
 * digest, or with why it failed. It is a program of its own so that no other verb loads libarchive. */

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "add.h"
#include "base/fail.h"
#include "progress.h"

int main(int argc, char **argv) {
    AUTO_FREE char *digest = NULL;

    if (argc < 2)
        return EXIT_FAILURE;
    /* A command that is killed must not add an image later. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    progress_init();
    int r = image_add(argv[1], STDIN_FILENO, argc > 2, &digest);
    progress_erase();
    fputs(r < 0 ? failure_message() : digest, stdout);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
