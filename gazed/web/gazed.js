// Browser client for gazed. It has no dependencies, so it can be copied into any web application.

const RECONNECT_DELAY_MS = 1000;
const STREAM_TIMEOUT_MS = 3000;

/** Subscribes to topics and calls methods over a WebSocket. Reconnects automatically. */
export class Gazed {
  /** True while messages from the daemon are arriving. */
  live = false;
  #socket;
  #listenersByTopic = new Map();
  #pendingCalls = new Map();
  #lastRequestId = 0;
  #runId = null;
  #streamTimer;

  /** `address` is the URL that the command printed. `topics` defaults to all topics that the server allows. */
  constructor(address, topics) {
    const url = new URL("stream", address);
    url.protocol = url.protocol.replace("http", "ws");
    if (topics) url.searchParams.set("topics", topics.join());
    this.#connect(url);
  }

  /**
   * Adds a listener for `topic` and returns a function that removes it. This class emits two events of its own: `live`
   * on the first message after a connection, a timeout or a daemon restart, and `lost` on a timeout or disconnection.
   */
  on(topic, listener) {
    if (!this.#listenersByTopic.has(topic)) this.#listenersByTopic.set(topic, new Set());
    this.#listenersByTopic.get(topic).add(listener);
    return () => this.#listenersByTopic.get(topic).delete(listener);
  }

  /** Resolves to the result of `method`, or rejects with the server's error message. */
  call(method, params = {}) {
    return new Promise((resolve, reject) => {
      if (!this.connected) throw new Error("not connected to gazed");
      const id = ++this.#lastRequestId;
      this.#pendingCalls.set(id, { resolve, reject });
      this.#socket.send(JSON.stringify({ id, method, params }));
    });
  }

  get connected() {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  #connect(url) {
    this.#socket = new WebSocket(url);
    this.#socket.onopen = () => this.#restartStreamTimer();
    this.#socket.onmessage = ({ data }) => {
      const separatorIndex = data.indexOf(" ");
      this.#dispatchMessage(data.slice(0, separatorIndex), JSON.parse(data.slice(separatorIndex + 1)));
    };
    this.#socket.onclose = () => {
      for (const call of this.#pendingCalls.values()) call.reject(new Error("the connection to gazed was closed"));
      this.#pendingCalls.clear();
      this.#markLost();
      setTimeout(() => this.#connect(url), RECONNECT_DELAY_MS);
    };
  }

  #dispatchMessage(topic, message) {
    if (topic === "reply") {
      const call = this.#pendingCalls.get(message.id);
      this.#pendingCalls.delete(message.id);
      if (message.error) call?.reject(new Error(message.error.message));
      else call?.resolve(message.result);
      return;
    }
    if (message.run) this.#markLive(message.run);
    this.#emit(topic, message);
  }

  #restartStreamTimer() {
    clearTimeout(this.#streamTimer);
    this.#streamTimer = setTimeout(() => this.#markLost(), STREAM_TIMEOUT_MS);
  }

  #markLive(runId) {
    this.#restartStreamTimer();
    if (this.live && runId === this.#runId) return;
    this.live = true;
    this.#runId = runId;
    this.#emit("live");
  }

  #markLost() {
    clearTimeout(this.#streamTimer);
    this.live = false;
    this.#emit("lost");
  }

  #emit(topic, message) {
    for (const listener of this.#listenersByTopic.get(topic) ?? []) listener(message);
  }
}
