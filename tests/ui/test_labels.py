from tests import labelled
from tests.ui.actions import expect, open_tab, settle


def test_the_labelled_samples_open_on_their_preset_and_the_legend_switches_a_class(page):
    page.select_option("#images select", label="Boxes and keypoints (generated)")
    expect(page.locator(".step-list")).to_contain_text("RandomIoUCrop")
    page.locator("#overview .class-list label", has_text="person").click()
    for tab in ("Overview", "Steps", "Compare", "Batches"):
        open_tab(page, tab)
        expect(page.locator(f"#{tab.lower()} path.k-0").first).to_be_visible()
        expect(page.locator(f"#{tab.lower()} path.k-1").first).to_be_hidden()
        expect(page.locator(f"#{tab.lower()} .is-1 input")).not_to_be_checked()


def test_an_uploaded_folder_shows_its_labels_on_their_objects(page, tmp_path):
    page.set_input_files("[name=folder]", labelled.write_yolo(tmp_path / "pets"))
    expect(page.locator(".loaded")).to_contain_text("3 images, YOLO, 3 classes")
    open_tab(page, "Steps")
    settle(page)
    picture = page.locator("#steps [data-stage='0'] .picture").first
    frame, box = picture.bounding_box(), picture.locator("path.k-0").bounding_box()
    zoom = frame["width"] / 80
    middle = [(box[a] + box[b] / 2 - frame[a]) / zoom for a, b in (("x", "width"), ("y", "height"))]
    assert [round(each) for each in middle] == [16, 12]
    expect(page.locator("#steps .class-list")).to_contain_text("<b>no</b>")
