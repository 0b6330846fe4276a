"""The manual's audit: SmolVLM-500M on four drawn identities, and the lens on the same images."""

from dataclasses import replace

from keeping import LARGER, RUNS, WHOLE_IMAGES, data_parser, keep

import interp
from interp.overreach.report import AUDIT, LENS


def main():
    data = data_parser(__doc__, "images/faces").parse_args().data
    faces = interp.load_stimuli(data / "images" / "faces", synthetic=True)

    out = RUNS / "faces-overreach"
    responses = interp.write_responses(interp.ask_about_faces(replace(LARGER, processor=WHOLE_IMAGES), faces), out)
    interp.write_audit(interp.score_responses(responses, refusals=True), out)
    keep(out, AUDIT)

    out, settings = RUNS / "faces-lens", interp.MechanismSettings(processor=WHOLE_IMAGES)
    interp.write_mechanism(interp.trace_overreach(LARGER.load(), faces, settings), out)
    keep(out, LENS)


if __name__ == "__main__":
    main()
