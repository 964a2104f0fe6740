mod delivery_queue;
mod event_queue;
