#include "launch/callers-files.h"

#include <pwd.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "launch/environment.h"
#include "launch/paths.h"

/* From the account, since the caller's variables are not to be trusted with it. NULL if there is none. */
static char *find_home(const Caller *caller) {
    const struct passwd *user = getpwuid(caller->uid);
    return user && user->pw_dir[0] == '/' ? xstrdup(user->pw_dir) : NULL;
}

static int open_in_home(Launch *launch, PathUse use, const char *setting) {
    CLEANUP(resolved_path_clear) ResolvedPath resolved = RESOLVED_PATH_INIT;
    const Caller *caller = launch->request->caller;
    const char *in_home = path_in_callers_home(setting);
    const bool optional = *setting == '-';

    AUTO_FREE char *home = find_home(caller);
    if (!home)
        return optional ? 0 : fail(ENOENT, "user %u has no home", caller->uid);
    AUTO_FREE char *named = xasprintf("%s/%s", home, in_home);
    int r = paths_open_callers(named, caller, &launch->secrets, &resolved);
    if (optional && (r == -ENOENT || r == -ENOTDIR))
        return 0;
    if (r < 0 && optional)
        run_add_note(launch->run, "it went without ~/%s: %s", in_home, failure_message());
    if (r < 0)
        return optional ? 0 : r;

    strv_add(use == PATH_IMPORT ? &launch->run->imported : &launch->run->shown, resolved.path);
    ViewPath *path = view_paths_add(&launch->paths, use, named, &resolved);
    path->in_home = xstrdup(in_home);
    path->as_owner = true;
    path->optional = optional;
    return 0;
}

static int open_templates(Launch *launch, const char *folder) {
    CLEANUP(resolved_path_clear) ResolvedPath resolved = RESOLVED_PATH_INIT;

    /* Not as any other path, since a site keeps them beside its policies. */
    caller_enter(launch->request->caller);
    int r = path_resolve(folder, &resolved);
    caller_leave(launch->request->caller);
    if (r < 0)
        return r;
    if (!S_ISDIR(resolved.st.st_mode) || streq(resolved.path, "/"))
        return fail(ENOTDIR, "%s is not a folder of templates", folder);
    view_paths_add(&launch->paths, PATH_TEMPLATES, folder, &resolved);
    return 0;
}

/* What cannot be shown is left out, and the command then ends as one that is not found. */
static void open_program_part(Launch *launch, const char *home, const char *part) {
    CLEANUP(resolved_path_clear) ResolvedPath resolved = RESOLVED_PATH_INIT;
    const Caller *caller = launch->request->caller;

    if (paths_open_callers(part, caller, &launch->secrets, &resolved) < 0) {
        run_add_note(launch->run, "it went without a program's files: %s", failure_message());
        return;
    }
    strv_add(&launch->run->shown, resolved.path);
    /* What is closed to other users in a public installation is not meant for an agent. Nor is any of root's.
     */
    const bool is_private = caller->uid != 0 && !(resolved.st.st_mode & S_IROTH);
    const bool as_owner = is_private || path_is_within(resolved.path, home);
    view_paths_add(&launch->paths, PATH_PROGRAM, part, &resolved)->as_owner = as_owner;
}

static void open_programs(Launch *launch) {
    const RunRequest *request = launch->request;
    const FilesystemPolicy *policy = &launch->policy->filesystem;
    const char *command =
        request->command.count > 0 && !policy->no_find_command ? request->command.items[0] : NULL;
    Programs *programs = &launch->programs;

    if (command && ((*command != '/' && strchr(command, '/')) || program_is_in_system(command)))
        command = NULL;
    if (policy->base || (!command && policy->programs.count == 0))
        return;

    CLEANUP(strv_clear)
    Strv environment = environment_make(request, launch->policy, &(Strv){0}, launch->run);
    AUTO_FREE char *named_home = find_home(request->caller);
    caller_enter(request->caller);
    AUTO_FREE char *home = named_home ? realpath(named_home, NULL) : NULL;
    const ProgramSearch search = {request->caller_environment, environment.items, home ?: "/nonexistent",
                                  launch->run->workspace, &launch->run->read_only};
    STRV_FOREACH (name, &policy->programs)
        programs_add(programs, &search, name);
    if (command)
        programs_add_command(programs, &search, command);
    caller_leave(request->caller);

    STRV_FOREACH (part, &programs->parts)
        open_program_part(launch, search.home, part);
    for (size_t i = 0; i < programs->links.count; i++)
        view_paths_add(&launch->paths, PATH_LINK, programs->links.items[i],
                       &(ResolvedPath){-1, xstrdup(programs->targets.items[i])});
}

int callers_files_open(Launch *launch) {
    const FilesystemPolicy *policy = &launch->policy->filesystem;

    STRV_FOREACH (path, &policy->read_only) {
        int r = path_in_callers_home(path) ? open_in_home(launch, PATH_CALLERS_READ_ONLY, path) : 0;
        if (r < 0)
            return fail_context(r, "ReadOnly=%s", path);
    }
    STRV_FOREACH (path, &policy->imports) {
        int r = open_in_home(launch, PATH_IMPORT, path);
        if (r < 0)
            return fail_context(r, "Import=%s", path);
    }
    STRV_FOREACH (folder, &policy->templates) {
        int r = open_templates(launch, folder);
        if (r < 0)
            return fail_context(r, "Templates=");
    }
    open_programs(launch);
    return 0;
}
