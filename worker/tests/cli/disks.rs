//! A worker whose data folder is damaged, loses power, or has a sync fail.
