/* Makes each kind of call that dandelion.h has. */
#include <assert.h>
#include <dandelion.h>
#include <stdio.h>
#include <string.h>

static bool gives(dandelion_result result, const char *text) {
    bool is_equal = strcmp(dandelion_result_text(dandelion_check(result), 0), text) == 0;
    dandelion_free_result(result);
    return is_equal;
}

int main(void) {
    char url[100];
    dandelion_item given = dandelion_input_item(0);
    snprintf(url, sizeof url, "%.*s", (int)given.size, (char *)given.data);
    if (strcmp(url, "signals") == 0) {
        const char *first = dandelion_result_text(dandelion_call_text("system_Await", "go", "1d", NULL), 0);
        const char *second = dandelion_result_text(dandelion_call_text("system_Await", "go", "1d", NULL), 0);
        printf("%s, then %s", first, second ? second : "none");
        return 0;
    }

    dandelion_item items[] = {{"one", 3, "a\0b", 3, 7}, {.size = 0}};
    dandelion_result swapped = dandelion_check(dandelion_call("swap", &(dandelion_set){items, 2}, 1));
    assert(swapped.output_count == 2 && swapped.outputs[0].count == 0 && swapped.outputs[1].count == 2);
    const dandelion_item *back = swapped.outputs[1].items;
    assert(back->key == 7 && back->name_size == 3 && memcmp(back->name, "one", 3) == 0);
    assert(back->size == 3 && memcmp(back->data, "a\0b", 4) == 0 && back[1].size == 0);

    dandelion_result failed = dandelion_call_text("fail", NULL);
    assert(strcmp(failed.code, "function_exit") == 0 && strstr(failed.log, "no luck") && strstr(failed.message, "fail"));
    assert(strstr(dandelion_call_text("system_Time", NULL).message, "may not call `system_Time`"));
    assert(gives(dandelion_call_text("system_JSONIncrement", "n", "", "2", NULL), "2"));

    dandelion_pending pending[4];
    for (int i = 0; i < 4; i++) {
        char request[120];
        dandelion_item item = {.data = request, .size = (size_t)sprintf(request, "%s%d", url, i)};
        pending[i] = dandelion_start("system_HTTPGet", &(dandelion_set){&item, 1}, 1);
    }
    dandelion_cancel(pending[3]);
    assert(gives(dandelion_finish(pending[2]), "2") && gives(dandelion_finish(pending[0]), "0"));
    assert(gives(dandelion_finish(pending[1]), "1"));
    printf("done");
}
