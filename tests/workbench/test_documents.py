"""`read` and `web_fetch` on the files that people send."""

import base64
import io
import re
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from pypdf import PdfWriter

from agentd.loop import outputs
from tests.support.channeling import pocket_in, request_for
from tests.support.scripted.model import call

OFFICE = "http://schemas.openxmlformats.org"
RELATION = f"{OFFICE}/officeDocument/2006/relationships"


def zipped(parts):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return out.getvalue()


def relation(type, target):
    one = f'<Relationship Id="r1" Type="{RELATION}/{type}" Target="{target}"/>'
    return f'<Relationships xmlns="{OFFICE}/package/2006/relationships">{one}</Relationships>'


def docx(*paragraphs):
    body = "".join(f"<p><r><t>{text}</t></r></p>" for text in paragraphs)
    document = f'<document xmlns="{OFFICE}/wordprocessingml/2006/main"><body>{body}</body></document>'
    return zipped({"_rels/.rels": relation("officeDocument", "word/document.xml"), "word/document.xml": document})


def xlsx(*rows, last=""):
    cells = "".join(f'<row><c t="inlineStr"><is><t>{name}</t></is></c><c><v>{n}</v></c></row>' for name, n in rows)
    cells += f"<row>{last}</row>"
    names = f'xmlns="{OFFICE}/spreadsheetml/2006/main" xmlns:r="{RELATION}"'
    sheets = '<sheets><sheet name="Sales" sheetId="1" r:id="r1"/></sheets>'
    return zipped(
        {
            "_rels/.rels": relation("officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": f"<workbook {names}>{sheets}</workbook>",
            "xl/_rels/workbook.xml.rels": relation("worksheet", "sheet.xml"),
            "xl/sheet.xml": f"<worksheet {names}><sheetData>{cells}</sheetData></worksheet>",
        }
    )


def pptx(text):
    names = f'xmlns="{OFFICE}/presentationml/2006/main" xmlns:a="{OFFICE}/drawingml/2006/main" xmlns:r="{RELATION}"'
    shape = f"<sp><txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></txBody></sp>"
    slides = '<sldIdLst><sldId id="256" r:id="r1"/></sldIdLst>'
    return zipped(
        {
            "_rels/.rels": relation("officeDocument", "ppt/presentation.xml"),
            "ppt/presentation.xml": f"<presentation {names}>{slides}</presentation>",
            "ppt/_rels/presentation.xml.rels": relation("slide", "slide.xml"),
            "ppt/slide.xml": f"<sld {names}><cSld><spTree>{shape}</spTree></cSld></sld>",
        }
    )


def epub(text):
    root = '<rootfiles><rootfile full-path="book.opf" media-type="application/oebps-package+xml"/></rootfiles>'
    item = '<manifest><item id="one" href="one.xhtml" media-type="application/xhtml+xml"/></manifest>'
    spine = '<spine><itemref idref="one"/></spine>'
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": f"<container>{root}</container>",
            "book.opf": f'<package xmlns="http://www.idpf.org/2007/opf">{item}{spine}</package>',
            "one.xhtml": f'<html xmlns="http://www.w3.org/1999/xhtml"><body><p>{text}</p></body></html>',
        }
    )


def odt(text):
    names = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "text"))
    body = f"<office:body><office:text><text:p>{text}</text:p></office:text></office:body>"
    content = f"<office:document-content {names}>{body}</office:document-content>"
    return zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


def pdf(pages, password=None):
    """An empty text stands for a scan."""
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    def table(**fields):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in fields.items()})

    writer = PdfWriter()
    for text in pages:
        page, stream = writer.add_blank_page(4000, 400), ContentStream(None, None)
        stream.set_data(f"BT /F 9 Tf 9 99 Td ({text}) Tj ET".encode() if text else b"0 0 4000 400 re f")
        font = table(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
        page[NameObject("/Resources")] = table(Font=table(F=font))
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(out := io.BytesIO())
    return out.getvalue()


def read(daemon, name, content, **arguments):
    (daemon.workspace / name).write_bytes(content)
    return daemon.use(call("read", path=name, **arguments))


def colour(result):
    [image] = result.images
    return Image.open(io.BytesIO(base64.b64decode(image["source"]["data"]))).convert("RGB").getpixel((9, 9))


@pytest.mark.parametrize(
    "content",
    [docx("Grüße"), odt("Grüße"), xlsx(("Grüße", 1)), pptx("Grüße"), epub("Grüße"), rb"{\rtf1\ansi Gr\'fc\'dfe}"],
    ids=["docx", "odt", "xlsx", "pptx", "epub", "rtf"],
)
def test_a_document_is_read_as_text_whatever_its_name(daemon, chat, content):
    assert "Grüße" in read(daemon, chat, content).text


@pytest.mark.parametrize(
    ("cell", "remarked"),
    [
        ('<c r="B2"><f>B1*2</f><v /></c>', True),
        ("<c><f>B1*2</f><v>2</v></c>", False),
        ('<c t="str"><f>""</f><v></v></c>', False),
    ],
)
def test_a_formula_with_no_result_does_not_pass_for_an_empty_cell(daemon, chat, cell, remarked):
    text = read(daemon, chat, xlsx(("Rent", 1), last=cell)).text
    assert "Rent" in text and ("no stored result" in text) == remarked


@pytest.mark.parametrize("content", [docx("Anna"), "name\r\nAnna\r\n".encode("utf-16-le")], ids=["docx", "no mark"])
def test_grep_says_so_if_it_cannot_search_the_file_that_it_was_given(daemon, chat, content):
    (daemon.workspace / chat).write_bytes(content)
    assert "was not searched" in daemon.use(call("grep", pattern="Anna", path=chat)).text


def test_grep_names_the_documents_of_a_folder_that_it_did_not_search(daemon, chat):
    (folder := daemon.workspace / chat).mkdir()
    for name, content in {"a.docx": docx("Anna"), "b.pdf": pdf(["Anna"]), "c.bin": b"\0\xff"}.items():
        (folder / name).write_bytes(content)
    assert f"not searched: {chat}/a.docx, {chat}/b.pdf. " in daemon.use(call("grep", pattern="Anna", path=chat)).text


def test_a_phones_photo_is_a_picture(daemon, chat):
    red, green, _ = colour(read(daemon, f"{chat}.HEIC", (Path(__file__).parents[1] / "support/red.heic").read_bytes()))
    assert red > 200 > 50 > green


def test_a_long_pdf_is_text_by_pages_and_a_scanned_page_is_shown(daemon, chat):
    content = pdf(["" if number == 140 else f"Clause {number}. {'word ' * 80}" for number in range(1, 151)])
    first = read(daemon, chat, content)
    assert "Pages in all: 150" in first.text and "read on with offset" in first.text and not first.images
    later = read(daemon, chat, content, page=120)
    assert "Clause 119." not in later.text and "Clause 120." in later.text and not later.images
    assert "[Page 140]\n(No text: a scan" in later.text
    assert colour(read(daemon, chat, content, page=140)) == (0, 0, 0)
    assert colour(read(daemon, chat, content, page=2, look=True)) == (255, 255, 255)
    assert "has pages 1 to 150" in read(daemon, chat, content, page=151).text


def test_what_cannot_be_read_says_why(daemon, chat):
    assert "needs a password" in read(daemon, chat, pdf(["Secret"], password="x")).text
    assert "binary file" in read(daemon, chat, zipped({"a.txt": "a"})).text
    bomb = read(daemon, chat, docx("a" * 140_000_000))
    assert bomb.is_error and "unpacks to more" in bomb.text


def test_a_document_is_converted_once(world, monkeypatch):
    kept = world().app.outputs
    assert "Minutes" in kept.document(content := docx("Minutes"), None)
    monkeypatch.setattr(outputs, "convert", None)
    assert "Minutes" in kept.document(content, None)


def test_a_spreadsheet_is_attached_and_a_chart_comes_back(tmp_path):
    with pocket_in(tmp_path) as pocket:
        pocket.daemon.start()
        side = pocket.side("telegram")
        side.upload("long.pdf", pdf(["Clause"] * 150), marker := side.script())
        assert "PDF of 150 pages" in request_for(side, marker).last
        assert b'"application/pdf"' not in request_for(side, marker).raw
        side.heard(f"re {marker}")

        def draw(request):
            rows = re.findall(r"\| (\w+) \| (\d+) \|", request.results[0].text)
            bars = "".join(
                f'<rect id="{name}" y="{n * 9}" height="8" width="{x}"/>' for n, (name, x) in enumerate(rows)
            )
            return call("bash", command=f"echo '<svg>{bars}</svg>' > chart.svg")

        def look(request):
            return call("read", path=re.search(r"\S+sales\.xlsx", request.last)[0])

        steps = look, draw, call("send_file", path="chart.svg"), "Here it is."
        side.upload("sales.xlsx", xlsx(("North", 120), ("South", 75)), side.script(*steps))
        side.heard("Here it is.")
        [chart] = [sent.file for sent in side.server.visible(side.chat) if sent.file and sent.file.name == "chart.svg"]
        assert re.findall(rb'id="(\w+)".*?width="(\d+)"', chart.content) == [(b"North", b"120"), (b"South", b"75")]
