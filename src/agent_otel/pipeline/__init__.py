"""From turns to metrics: the span processor, its instruments and the set-up of providers."""
