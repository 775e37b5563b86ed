/* How the page looks: in light and dark, on paper, and at the width of a phone. */
#include "tools/report/sections.h"

/* g0 to g3 are the verdicts, c0 to c7 the curves, and h0 to h8 the shades of a heat map. */
static const char colours[] =
    ":root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1b2230;--faint:#586273;\n"
    "--rule:#dfe3ea;--pass:#15703a;--doubt:#8a5600;--fail:#c02020;--heat:40 130 215;\n"
    "--c0:#1769c2;--c1:#d9640a;--c2:#0c8a66;--c3:#b03f9a;--c4:#6a55cf;--c5:#8f7400;\n"
    "--c6:#0d8aa8;--c7:#c73a4a}\n"
    "@media screen and (prefers-color-scheme:dark){:root{--page:#10141b;--card:#1a202a;\n"
    "--ink:#e5e9f0;--faint:#9ca7b8;--rule:#2f3846;--pass:#5bd08a;--doubt:#efb94f;\n"
    "--fail:#ff8078;--c0:#63acff;--c1:#ffa057;--c2:#43cfa2;--c3:#ec8bd8;--c4:#a99bff;\n"
    "--c5:#d9c34f;--c6:#55cde8;--c7:#ff8794}}\n"
    ".g0{--tone:var(--faint)}.g1{--tone:var(--pass)}.g2{--tone:var(--doubt)}\n"
    ".g3{--tone:var(--fail)}.badge.warning{--tone:var(--doubt);border-style:dashed}\n"
    ".c0{color:var(--c0)}.c1{color:var(--c1)}.c2{color:var(--c2)}.c3{color:var(--c3)}\n"
    ".c4{color:var(--c4)}.c5{color:var(--c5)}.c6{color:var(--c6)}.c7{color:var(--c7)}\n"
    ".h0{--shade:.05}.h1{--shade:.09}.h2{--shade:.14}.h3{--shade:.19}.h4{--shade:.25}\n"
    ".h5{--shade:.31}.h6{--shade:.38}.h7{--shade:.45}.h8{--shade:.52}\n";

static const char frame[] =
    "*{box-sizing:border-box;print-color-adjust:exact}\n"
    "body{max-width:1240px;margin:0 auto;padding:20px;background:var(--page);color:var(--ink);\n"
    "font:15px/1.45 system-ui,sans-serif;overflow-wrap:anywhere}\n"
    "p,ul,dl,dd,figure,h1,h3{margin:0}ul{padding:0;list-style:none}a{color:inherit}\n"
    "h2{margin:28px 0 8px;font-size:20px}h3{margin-bottom:8px;font-size:16px}\n"
    "small{font-size:13px;font-weight:400}\n"
    ".faint,small,dt,figcaption,footer,.kind,thead{color:var(--faint)}\n"
    "header,article,.list,.findings ul{background:var(--card);border:1px solid var(--rule);\n"
    "border-radius:8px}\n"
    "header{padding:18px 22px;border-left:8px solid var(--tone)}\n"
    "h1{color:var(--tone);font-size:clamp(26px,8vw,42px);line-height:1.2}\n"
    "header>p{font-size:17px}header>.faint,header>.kind{font-size:14px}\n"
    "dl{display:flex;flex-wrap:wrap;gap:8px 32px;margin-top:14px}dt{font-size:13px}\n"
    "article{margin-top:12px;padding:14px 16px;break-inside:avoid}\n"
    "article>p,details{margin-top:8px;font-size:14px}summary{cursor:pointer}\n"
    "figcaption{font-size:13px;margin-bottom:4px}footer{margin:28px 0 8px;font-size:13px}\n"
    ".badge{padding:1px 9px;border:1px solid;border-radius:10px;color:var(--tone);\n"
    "font-size:12px;font-weight:600}\n"
    ".badge.g3{background:var(--tone);border-color:var(--tone);color:var(--card)}\n"
    ".advice{margin-top:4px;padding-left:8px;border-left:3px solid var(--rule)}\n"
    ".findings li{display:grid;grid-template-columns:120px 1fr;place-items:baseline start;\n"
    "padding:9px 14px;font-size:14px}\n"
    "#parts li{font-size:16px}.findings .badge{white-space:nowrap}\n"
    ".findings li+li{border-top:1px solid var(--rule)}\n";

/* On a phone, each row becomes a block. */
static const char lists[] =
    ".list{width:100%;border-spacing:0;font-size:14px}\n"
    ".list td,.list th{padding:7px 12px;text-align:left;vertical-align:baseline}\n"
    ".list tbody tr>*{border-top:1px solid var(--rule)}\n"
    ".list thead th{font-size:13px;font-weight:400}.list th span{font-weight:400}\n"
    ".list tr>:first-child{width:1%;white-space:nowrap}.list tr>*+*{min-width:190px}\n"
    ".list th small{white-space:nowrap}\n"
    "@media (max-width:920px){.list,.list tbody,.list tr,.list td[data-name]{display:block}\n"
    ".list thead,.list td[data-name]:empty{display:none}.list tr{padding:9px 12px}\n"
    ".list tr+tr{border-top:1px solid var(--rule)}\n"
    ".list tbody tr>*{display:inline;border:0;padding:0 8px 0 0}\n"
    ".list td[data-name]{position:relative;padding:3px 0 0 80px}\n"
    ".list td[data-name]::before{content:attr(data-name);position:absolute;left:0;\n"
    "color:var(--faint)}}\n";

static const char charts[] =
    ".charts{display:grid;grid-template-columns:1fr 1fr;gap:8px 28px}\n"
    ".charts svg{display:block;width:100%;overflow:visible}\n"
    "text{fill:var(--faint);font-size:11px}.grid{stroke:var(--rule)}circle{fill:currentColor}\n"
    ".line,.range{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}\n"
    ".range{stroke-width:5;opacity:.3}\n"
    ".d1 .line{stroke-dasharray:7 3}.d2 .line{stroke-dasharray:2 2.5}\n"
    ".reference{color:var(--ink);opacity:.35}.reference .line{stroke-width:6}\n"
    ".shade{fill:var(--faint);opacity:.12}.legend+.charts{margin-top:10px}\n"
    ".crowd .line{stroke-width:1}.crowd{color:var(--faint);opacity:.45}\n"
    ".legend{display:grid;grid-template-columns:1fr 1fr;gap:2px "
    "28px;margin-top:6px;font-size:14px}\n"
    ".legend li{display:flex;gap:8px;align-items:baseline}.legend svg{flex:0 0 32px;width:32px}\n"
    ".legend .badge{margin-left:6px}\n";

static const char maps[] =
    ".maps{display:flex;flex-wrap:wrap;gap:12px 20px}.maps figure{max-width:100%}\n"
    ".maps div{max-height:480px;overflow:auto}\n"
    ".map{border-spacing:2px;font-size:12px;font-variant-numeric:tabular-nums;white-space:nowrap}\n"
    ".map th{position:sticky;background:var(--card);box-shadow:0 0 0 2px var(--card);\n"
    "color:var(--faint);font-size:11px;font-weight:400;padding:0 1px}\n"
    ".map thead th{top:0;z-index:1;height:28px;vertical-align:bottom;line-height:1.2}\n"
    ".map thead th+th{width:34px;white-space:normal;overflow-wrap:normal}\n"
    ".map thead th:first-child{left:0;z-index:2}.map thead span{display:block;white-space:nowrap}\n"
    ".map i{font:normal 700 10px system-ui,sans-serif}\n"
    ".map tbody th{left:0;padding-right:4px;text-align:right}.map th span{color:var(--ink)}\n"
    ".map td{min-width:34px;height:24px;padding:0 2px;border-radius:3px;text-align:center}\n"
    ".map td,.key i{background:rgb(var(--heat)/var(--shade,0))}\n"
    ".map .slow,.key .slow{background:#ffc24d;color:#241800}\n"
    ".map .bad,.key .bad{background:#c02020;color:#fff}\n"
    ".key{display:flex;flex-wrap:wrap;gap:4px 20px;margin-top:6px;font-size:13px}\n"
    ".key i{display:inline-block;width:20px;height:18px;vertical-align:middle;\n"
    "font:normal 12px/18px system-ui,sans-serif;text-align:center}\n";

/* A command with a long list of hosts is scrolled to its end, which says what it runs. */
static const char evidence[] =
    ".findings li>div{min-width:0;width:100%}.evidence i{color:var(--faint)}\n"
    ".evidence dl{gap:2px 22px;margin:8px 0;padding-top:8px;border-top:1px solid var(--rule)}\n"
    ".evidence>p{margin-top:8px}.evidence pre{margin:2px 0 0;padding:6px 10px;max-height:170px;\n"
    "overflow:auto;border-radius:4px;background:var(--page);white-space:pre-wrap;\n"
    "font:13px/1.4 ui-monospace,monospace;user-select:all}\n"
    "#counters ul{margin-top:8px}details>pre{display:flex;flex-direction:column-reverse}\n"
    ".parts{margin:8px 0;overflow-x:auto}.parts table{border-spacing:0;white-space:nowrap}\n"
    ".parts th,.parts td{padding:1px 22px 1px 0;font-size:13px;font-weight:400;text-align:left}\n";

/* s0 to s3 are the states of a fleet's hosts. */
static const char fleet[] =
    ".tiles{display:flex;flex-wrap:wrap;gap:2px}.counts dd{font-size:24px;font-weight:600}\n"
    ".tiles a,.counts i{display:inline-block;min-width:14px;height:14px;border-radius:3px;\n"
    "font:normal 700 11px/14px system-ui,sans-serif;text-align:center;text-decoration:none;\n"
    "color:var(--card)}.counts i{vertical-align:-2px;overflow:hidden}\n"
    ".named{gap:6px}.named a{height:auto;padding:7px 12px;font-size:14px;font-weight:500}\n"
    ".s0{background:var(--fail)}.s1{background:var(--ink)}.s2{background:var(--doubt)}\n"
    ".tiles .s3,.counts .s3{background:rgb(40 160 90/.25);color:var(--ink)}\n"
    ".rows{overflow-x:auto;break-inside:auto}.rows table{width:100%;border-spacing:0;\n"
    "font-size:13px;font-variant-numeric:tabular-nums;white-space:nowrap}\n"
    ".rows th,.rows td{padding:3px 16px 3px 0;text-align:left;font-weight:400}\n"
    ".rows td{border-top:1px solid var(--rule)}.rows :target{background:rgb(var(--heat)/.2)}\n"
    ".rows td:last-child{width:50%;min-width:240px;white-space:normal}\n"
    ".strip{display:block;width:100%;height:18px;overflow:visible}\n"
    ".strip rect{fill:var(--rule)}.strip [class]{fill:var(--tone)}\n";

static const char phone[] =
    "@media (max-width:700px){body{padding:10px}header{padding:14px}article{padding:12px 10px}\n"
    ".charts,.legend{grid-template-columns:1fr}text{font-size:14px}.findings li{display:block}\n"
    ".map td{min-width:28px;padding:0 1px;font-size:11px}.map th{font-size:10px}\n"
    ".map thead th+th{width:28px}}\n";

void page_style_print(FILE *stream)
{
    fprintf(stream, "%s%s%s%s%s%s%s%s", colours, frame, lists, charts, maps, evidence, fleet,
            phone);
}
