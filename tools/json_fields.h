/* tools/json_fields.h - an object's fields, for printing. A missing one reads as "" or 0. */
#ifndef ASCVM_TOOLS_JSON_FIELDS_H
#define ASCVM_TOOLS_JSON_FIELDS_H

#include <jansson.h>

static inline const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline json_int_t integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

#endif
