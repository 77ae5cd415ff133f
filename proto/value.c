#include "proto/value.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

strbuf value_text(const msgpack_object *value) {
    strbuf found = {""};
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return (strbuf){"nil"};
    case MSGPACK_OBJECT_BOOLEAN:
        return value->via.boolean ? (strbuf){"true"} : (strbuf){"false"};
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        strbuf_append(&found, "%" PRIu64, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        strbuf_append(&found, "%" PRId64, value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        strbuf_append(&found, "the float %.15g", value->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
        strbuf_append(&found, "the string %s", strbuf_quote(value->via.str.ptr, value->via.str.size).text);
        break;
    case MSGPACK_OBJECT_ARRAY:
        strbuf_append(&found, "an array of %" PRIu32, value->via.array.size);
        break;
    case MSGPACK_OBJECT_MAP:
        return (strbuf){"a map"};
    case MSGPACK_OBJECT_BIN:
        strbuf_append(&found, "a bin of %" PRIu32 " bytes", value->via.bin.size);
        break;
    default:
        return (strbuf){"an extension value"};
    }
    return found;
}

bool value_is_string(const msgpack_object *value, const char *text) {
    if (value->type != MSGPACK_OBJECT_STR)
        return false;
    const msgpack_object_str *string = &value->via.str;
    for (uint32_t i = 0; i < string->size; i++)
        if (text[i] != string->ptr[i] || text[i] == '\0')
            return false;
    return text[string->size] == '\0';
}

void value_refuse(const msgpack_object *value, const char *name, const char *field, const char *expected,
                  error *err) {
    error_set(err, KILN_BAD_ARGUMENT, "%s%s%s: %s%s, expected %s", name, field ? "." : "", field ? field : "",
              value ? "found " : "missing", value ? value_text(value).text : "", expected);
}

bool value_as_int(const msgpack_object *value, int64_t *number) {
    if (!value || !(value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
                    (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 <= INT64_MAX)))
        return false;
    *number = value->via.i64;
    return true;
}

static void refuse_key(const msgpack_object *key, const char *owner, const char *const *keys,
                       size_t key_count, error *err) {
    if (key->type != MSGPACK_OBJECT_STR) {
        error_set(err, KILN_BAD_ARGUMENT, "%s: found %s as a key, expected a string", owner,
                  value_text(key).text);
        return;
    }
    error_set(err, KILN_BAD_ARGUMENT, "%s: unknown key %s, expected %s", owner,
              strbuf_quote(key->via.str.ptr, key->via.str.size).text, key_count ? "one of " : "none");
    for (size_t i = 0; i < key_count; i++) {
        size_t used = strlen(err->message);
        snprintf(err->message + used, sizeof err->message - used, "%s%s", i ? ", " : "", keys[i]);
    }
}

bool value_match_keys(const msgpack_object *map, const char *owner, const char *const *keys, size_t key_count,
                      const msgpack_object **found, error *err) {
    for (size_t i = 0; i < key_count; i++)
        found[i] = NULL;
    uint64_t seen = 0;
    for (uint32_t pair = 0; pair < map->via.map.size; pair++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[pair];
        size_t i = 0;
        while (i < key_count && !value_is_string(&entry->key, keys[i]))
            i++;
        if (i == key_count) {
            refuse_key(&entry->key, owner, keys, key_count, err);
            return false;
        }
        if (seen >> i & 1)
            return FAIL(err, KILN_BAD_ARGUMENT, "%s: the key \"%s\" is repeated, expected it once", owner,
                        keys[i]);
        seen |= UINT64_C(1) << i;
        found[i] = entry->val.type == MSGPACK_OBJECT_NIL ? NULL : &entry->val;
    }
    return true;
}

bool value_only_count(const msgpack_object *map, const char *owner, const char *key, unsigned least,
                      uint64_t *count, error *err) {
    const msgpack_object *found;
    if (!value_match_keys(map, owner, &key, 1, &found, err))
        return false;
    if (!found || found->type != MSGPACK_OBJECT_POSITIVE_INTEGER || found->via.u64 < least)
        return FAIL_VALUE(found, key, NULL, least ? "an integer of at least 1" : "an integer of at least 0",
                          err);
    *count = found->via.u64;
    return true;
}
