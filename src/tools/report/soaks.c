/* The section on soaks: the rate of each against time. */
#include <math.h>

#include "common/error.h"
#include "common/format.h"
#include "tools/json_fields.h"
#include "tools/report/line_chart.h"
#include "tools/report/sections.h"

void section_soaks_print(const struct report_page *page)
{
    if (json_field_count(page->acceptance, "soak_series") == 0)
        return;
    markup_print(page->out, "<section id=\"soaks\">\n<h2>Soak</h2>\n<article class=\"charts\">\n");
    const json_t *series;
    for (size_t i = 0; (series = json_field_item(page->acceptance, "soak_series", i)); i++) {
        const uint64_t bytes = (uint64_t)fmin(fmax(json_field_number(series, "size"), 0), 1e18);
        muster_error title;
        error_format(&title, "%s of %s: bus bandwidth (GB/s)",
                     json_field_text(series, "collective"), format_size(bytes).text);
        line_chart_print_soak(page->out, title.text, json_object_get(series, "points"));
    }
    markup_print(page->out, "</article>\n</section>\n");
}
