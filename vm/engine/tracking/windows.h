/* vm/engine/tracking/windows.h - lets tracked code read stable pages in place.
 *
 * The native engine's checked loads, and all of Unicorn's, use the private view, where a stable
 * range is *mirrored*: read-only, over a shadow that passes every check.
 */
#ifndef ASCVM_VM_ENGINE_TRACKING_WINDOWS_H
#define ASCVM_VM_ENGINE_TRACKING_WINDOWS_H

#include "vm/engine/tracking/view.h"

struct windows {
    struct view *view;
    int touched_file; /* full of SHADOW_TOUCHED */
    GArray *mirrored;
};

bool windows_prepare(struct windows *windows, struct view *view);

/* Takes an address in an open stable range. */
void windows_mirror(struct windows *windows, guest_addr address);

void windows_close(struct windows *windows, struct range range);

#endif
