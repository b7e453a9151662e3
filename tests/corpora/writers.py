"""One page, given as blocks, in each format. A block is a kind (h1, h2, p, li, pre or row) and its text."""

import html
import io
import textwrap

import docx
import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

MENU = "<a href='/'>Home</a> <a href='/pricing'>Pricing</a> <a href='/blog'>Blog</a>"
SITES = {
    "marked": f"<header>{MENU}</header><main><nav>{MENU}</nav>{{}}</main><footer>Copyright us</footer>",
    "unmarked": f"<div id='menu'>{MENU}</div><div>{{}}</div><div class='footer'>Copyright us. {MENU}</div>",
    "unnamed": f"<div>{MENU}</div><div><a href='/'>The service</a></div><p><a href='/a'>Log in here</a></p>"
    "<div>{}</div><div class='footer'>Copyright us</div>",
    "bare": "{}",
}


def as_markdown(blocks, width=10_000):
    forms = {"h1": "# {}", "h2": "## {}", "p": "{}", "li": "- {}", "pre": "```\n{}\n```", "row": "| {} |"}
    text, before = "", None
    for kind, content in blocks:
        text += "\n" if kind == before and kind in ("li", "row") else "\n\n"
        text += forms[kind].format(textwrap.fill(content, width) if kind == "p" else content)
        before = kind
    return text.strip()


def as_html(blocks, site="marked"):
    body = ""
    for kind, content in blocks:
        content = html.escape(content)
        if kind == "li":
            body += f"<ul><li>{content}</li></ul>"
        elif kind == "row":
            body += f"<table><tr><td>{content.replace(' | ', '</td><td>')}</td></tr></table>"
        elif kind == "p":
            body += "<p>\n  <b>" + content.replace(" ", "</b>\n  ", 1) + "</p>"
        else:
            body += f"<{kind}>{content}</{kind}>"
    body = body.replace("</ul><ul>", "").replace("</table><table>", "")
    head = "<head><title>A site</title><style>p {color: red}</style></head>"
    return f"<!DOCTYPE html><html>{head}<body>{SITES[site].format(body)}<script>go()</script></body></html>"


def as_word(blocks):
    document, table = docx.Document(), None
    document.sections[0].header.paragraphs[0].text = "Confidential"
    styles = {"h1": "Heading 1", "h2": "Heading 2", "p": "Normal", "li": "List Bullet"}
    for kind, content in blocks:
        if kind == "row":
            table = table or document.add_table(0, content.count("|") + 1)
            for cell, text in zip(table.add_row().cells, content.split(" | "), strict=True):
                cell.text = text
        elif kind == "pre":
            for line in content.split("\n"):
                document.add_paragraph().add_run(line).font.name = "Courier New"
        else:
            document.add_paragraph(content, styles[kind])
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()


def as_pdf(blocks, lowest=400):
    """With a running head and page numbers. A page ends at the height `lowest`."""
    pages, y = [], 0
    for kind, content in blocks:
        font, size = {"h1": ("H", 18), "h2": ("H", 14), "pre": ("C", 10)}.get(kind, ("H", 10))
        lines = content.split("\n") if kind == "pre" else textwrap.wrap("- " * (kind == "li") + content, 70)
        y -= size
        for line in lines:
            y -= 1.2 * size
            if y < lowest:
                pages.append(shown("H", 9, 770, "Our manual") + shown("H", 9, 30, f"Page {len(pages) + 1}"))
                y = 720
            pages[-1] += shown(font, size, y, line)
    return pdf_of(pages)


def shown(font, size, y, text, x=72):
    return f"BT /{font} {size} Tf {x} {y} Td <{text.encode().hex()}> Tj ET\n"


def pdf_of(pages, password=None):
    """From each page's instructions."""

    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    def font(name):
        return dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject(name))

    fonts = {"H": font("/Helvetica"), "B": font("/Helvetica-Bold"), "C": font("/Courier")}
    writer, out = pypdf.PdfWriter(), io.BytesIO()
    for instructions in pages:
        page, stream = writer.add_blank_page(612, 792), DecodedStreamObject()
        page[NameObject("/Resources")] = dictionary(Font=dictionary(**fonts))
        stream.set_data(instructions.encode())
        page.replace_contents(stream)
        page.compress_content_streams()
    if password:
        writer.encrypt(password)
    writer.write(out)
    return out.getvalue()


def as_crawl(responses, gzip=True):
    """Each response is a status, a media type and bytes. With no status, it is a WET file's record."""
    out = io.BytesIO()
    writer = WARCWriter(out, gzip=gzip)
    writer.write_record(writer.create_warcinfo_record("a.warc", {"software": "a test"}))
    for number, (status, media_type, body) in enumerate(responses):
        form = {"record_type": "conversion", "warc_content_type": media_type}
        if status:
            headers = StatusAndHeaders(status, [("Content-Type", media_type)], protocol="HTTP/1.1")
            form = {"record_type": "response", "http_headers": headers}
        address, date = f"https://example.org/{number}", {"WARC-Date": f"{2020 + number}-01-01T00:00:00Z"}
        record = writer.create_warc_record(
            address, payload=io.BytesIO(body), length=len(body), warc_headers_dict=date, **form
        )
        writer.write_record(record)
    return out.getvalue()
