"""The effects of the facts in `rota.schemas.journal.facts.storage`."""
