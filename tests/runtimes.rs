//! Schedulers and controllers that fail, repeat themselves or are throttled.
