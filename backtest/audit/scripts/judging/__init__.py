"""From a record and the altered runs, to a judgement of each score and the lines to blame."""
