"""`lpt import`, `lpt export` and `lpt predict`."""

import argparse
from pathlib import Path
from typing import Any

RUN_CHOICES = ("method", "step", "variant", "seed", "dataset", "finetune_seed")


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("import", help="turn a Hugging Face or fairseq model into a model folder")
    parser.add_argument(
        "model", metavar="MODEL", help="a hub name, a Hugging Face folder, or a fairseq folder or checkpoint"
    )
    parser.add_argument("folder", metavar="MODEL_DIR", type=Path, help="the model folder to write")
    parser.set_defaults(run=_import)

    parser = commands.add_parser("export", help="write a model as a Hugging Face folder")
    _add_model_arguments(parser)
    parser.add_argument("folder", metavar="HF_DIR", type=Path, help="the folder to write")
    parser.add_argument(
        "--dtype",
        default="auto",
        help="published, float32, bfloat16 or float16 (default: as published, if it then passes the gate)",
    )
    parser.add_argument("--adapter", action="store_true", help="write lora's factors as a peft adapter")
    parser.add_argument("--force", action="store_true", help="even if it is ruined, or fails the gate")
    parser.set_defaults(run=_export)

    parser = commands.add_parser("predict", help="label new text with a fine-tuned model")
    _add_model_arguments(parser)
    parser.add_argument("file", metavar="FILE", type=Path, help="a text a line, JSON lines or a table")
    parser.add_argument("--text-field", metavar="NAME", help="the field or column of the text; a,b for pairs")
    parser.add_argument(
        "--out", metavar="PATH", type=Path, help="a .csv or .jsonl file to write (default: print JSON lines)"
    )
    parser.set_defaults(run=_predict)


def add_choices(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    choice = parser.add_argument_group("choosing among a run's models")
    choice.add_argument("--method", metavar="NAME", help="where the run has several")
    choice.add_argument("--step", metavar="NAME", help="the model after this step (default: the last)")
    choice.add_argument("--variant", metavar="NAME", help="a sweep point, as results.csv spells it")
    choice.add_argument("--seed", metavar="N", type=int, help="a pretraining seed")
    return choice


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run, a model folder or a checkpoint")
    choice = add_choices(parser)
    choice.add_argument("--dataset", metavar="NAME", help="the model fine-tuned on this downstream set")
    choice.add_argument("--finetune-seed", metavar="N", type=int, help="with --dataset (default: the first)")


def choices_of(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in RUN_CHOICES if getattr(args, name, None) is not None}


def _import(args: argparse.Namespace) -> None:
    from lpt_fairseq.models.io.source import locate

    source = locate(args.model)  # a wrong name fails before torch is imported
    from lpt_fairseq.models.io.convert import import_model

    description = import_model(source, args.folder)
    sizes = description.sizes
    print(
        f"Wrote {args.folder}: {sizes.layers} layers, width {sizes.width}, "
        f"{description.vocabulary_size:,} tokens, {sizes.positions} positions."
    )
    if description.published:
        print(f"Train it with --task lifelong_{description.published.objective} --arch lifelong_model.")
    if description.traits.needs_head:
        print("It had no LM head. First fit the new one, with --adaptations new_head; `lpt run` does so.")


def _export(args: argparse.Namespace) -> None:
    from lpt_fairseq.exporting import export
    from lpt_fairseq.models.io.model_card import adapter_usage

    exported = export(args.model, args.folder, args.dtype, args.adapter, args.force, choices_of(args))
    if args.adapter:
        print(f"Wrote {args.folder}: an adapter. {adapter_usage(args.folder)}")
    else:
        print(f"Wrote {args.folder}: a {exported.class_name} with its tokenizer and its model card.")
    if exported.note:
        print(exported.note)


def _predict(args: argparse.Namespace) -> None:
    from lpt_fairseq.runs.results import choose_checkpoint

    checkpoint = choose_checkpoint(args.model, choices_of(args))
    from lpt_fairseq.tasks.downstream.predict import predict_file

    predict_file(checkpoint, args.file, args.out, args.text_field)
