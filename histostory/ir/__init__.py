"""The intermediate representation. It knows no source language and no chip."""
