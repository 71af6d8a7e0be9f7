//! What a key remembers from one pass to the next.

use std::any::Any;

use parking_lot::Mutex;

/// One value of each type that anyone has asked for. It ends with the key's root or the process,
/// so it may make a pass gentler or quicker, but no guarantee rests on it.
#[derive(Default)]
pub struct Memory(Mutex<Vec<Box<dyn Any + Send>>>);

impl Memory {
    /// Calls `act` with the `T`, which is made if there is none.
    pub fn with<T: Any + Default + Send, R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        let mut values = self.0.lock();
        if let Some(value) = values.iter_mut().find_map(|value| value.downcast_mut()) {
            return act(value);
        }
        let mut value = T::default();
        let result = act(&mut value);
        values.push(Box::new(value));
        result
    }

    /// Calls `act` with the `T`, if there is one.
    pub fn peek<T: Any, R>(&self, act: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.lock().iter_mut().find_map(|value| value.downcast_mut()).map(act)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
