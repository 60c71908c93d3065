// src/long-poll.ts
var TIMEOUT_MS = 35e3;
var FULL_HOLD_MS = 24e3;
var SHORTEST_ROUND_MS = 250;
var HELD_MS = 500;
function startLongPoll(url, backoff2, tell2) {
  let cursor = "";
  let failures = 0;
  let refused = false;
  let stopped = false;
  let timer;
  let call;
  async function round() {
    const began = Date.now();
    let pause;
    call = new AbortController();
    timer = setTimeout(() => call.abort(), TIMEOUT_MS);
    const held = refused ? setTimeout(tell2, HELD_MS, "reconnect") : void 0;
    try {
      const query = cursor && `?after=${encodeURIComponent(cursor)}`;
      const response = await fetch(url + query, { signal: call.signal, cache: "no-store" });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      const answer = await response.json();
      cursor = answer.cursor;
      if (!answer.poll && Date.now() - began < FULL_HOLD_MS) throw new Error("The gateway is stopping");
      const toldAlready = refused && Date.now() - began >= HELD_MS;
      if (failures && !toldAlready && !stopped) tell2("reconnect");
      failures = 0;
      refused = false;
      pause = Math.max(0, began + SHORTEST_ROUND_MS - Date.now());
      if (answer.poll && !stopped) tell2("hint");
    } catch {
      refused = !call.signal.aborted;
      pause = backoff2(++failures);
    }
    clearTimeout(held);
    clearTimeout(timer);
    if (!stopped) timer = setTimeout(round, pause);
  }
  void round();
  return () => {
    stopped = true;
    clearTimeout(timer);
    call.abort();
  };
}

// src/timing.ts
var backoff = (failures) => Math.min(500 * 2 ** failures, 3e4) * (0.5 + Math.random() / 2);
var QUICK_TRIES = 15;
var restartBackoff = (failures) => backoff(failures < QUICK_TRIES ? Math.min(failures, 1) : failures - QUICK_TRIES + 2);

// src/socket.ts
var SLOW_HANDSHAKE_MS = 3e3;
var ANSWER_TIMEOUT_MS = 15e3;
var STABLE_MS = 1e4;
var isFinal = (code) => code >= 4e3 && code < 4100 || code >= 4300;
function parse(text) {
  try {
    return typeof text === "string" ? JSON.parse(text) : text;
  } catch {
    return void 0;
  }
}
function openSocket(url, events) {
  let socket;
  let openedAt = 0;
  let failures = 0;
  let quietMs;
  let timer;
  function after(delay, action) {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  }
  function send(event, data) {
    if (openedAt) socket?.send(JSON.stringify({ event, data }));
  }
  function close() {
    clearTimeout(timer);
    openedAt = 0;
    if (!socket) return;
    socket.onmessage = socket.onclose = null;
    socket.close();
    socket = void 0;
  }
  function lose(code = 0) {
    if (openedAt && Date.now() - openedAt > STABLE_MS) failures = 0;
    const unavailable = !openedAt || failures > 0 || isFinal(code);
    const delay = (openedAt ? backoff : restartBackoff)(failures++);
    close();
    if (!isFinal(code)) after(delay, connect);
    events.interrupted();
    if (unavailable) events.unavailable();
  }
  function ping() {
    send("pusher:ping", {});
    after(ANSWER_TIMEOUT_MS, lose);
  }
  function receive(message) {
    const { event, channel, data } = parse(message.data) ?? {};
    if (event === "pusher:connection_established") {
      quietMs = (parse(data)?.activity_timeout || 120) * 1e3;
      openedAt = Date.now();
      events.opened();
    } else if (event === "pusher:ping") {
      send("pusher:pong", {});
    } else if (event === "pusher:error") {
      console.warn("sidefetch: the push server reported an error", data);
    } else if (event && channel) {
      events.received(event, channel);
    }
    if (openedAt) after(quietMs, ping);
  }
  function connect() {
    try {
      socket = new WebSocket(url);
    } catch {
      after(0, events.unavailable);
      return;
    }
    socket.onmessage = receive;
    socket.onclose = (event) => lose(event.code);
    socket.onerror = () => {
    };
    after(SLOW_HANDSHAKE_MS, () => {
      after(ANSWER_TIMEOUT_MS, lose);
      events.interrupted();
      events.unavailable();
    });
  }
  connect();
  return { send, close };
}

// src/hub.ts
var LINGER_MS = 1e3;
function tell(channel, reason) {
  channel.lastReason = reason;
  if (reason === "reconnect") channel.interrupted = false;
  for (const listener of channel.listeners) listener(reason);
}
function openHub(socketUrl, longPollUrl, onClosed) {
  const channels = /* @__PURE__ */ new Map();
  let socketUnavailable = false;
  let socketInterrupted = false;
  let socketWorks = false;
  let linger;
  const replays = (name) => !!longPollUrl && name.startsWith("cache-");
  function longPoll(channel, name) {
    if (!longPollUrl || channel.stopLongPoll) return;
    const delay = socketWorks ? backoff : restartBackoff;
    channel.stopLongPoll = startLongPoll(longPollUrl + encodeURIComponent(name), delay, (reason) => tell(channel, reason));
    if (!replays(name) && !channel.lastReason) tell(channel, "subscribed");
  }
  const socket = openSocket(socketUrl, {
    opened() {
      socketUnavailable = socketInterrupted = false;
      socketWorks = true;
      for (const name of channels.keys()) socket.send("pusher:subscribe", { channel: name });
    },
    interrupted() {
      socketInterrupted = true;
      for (const channel of channels.values()) channel.interrupted = true;
    },
    unavailable() {
      socketUnavailable = true;
      channels.forEach(longPoll);
    },
    received(event, name) {
      const channel = channels.get(name);
      if (!channel) return;
      if (event === "poll") {
        tell(channel, "hint");
      } else if (event === "pusher_internal:subscription_succeeded") {
        channel.stopLongPoll?.();
        channel.stopLongPoll = void 0;
        if (channel.interrupted) tell(channel, "reconnect");
        else if (!replays(name)) tell(channel, "subscribed");
      }
    }
  });
  function join(name) {
    const channel = { listeners: /* @__PURE__ */ new Set(), interrupted: socketInterrupted };
    channels.set(name, channel);
    clearTimeout(linger);
    if (socketUnavailable) longPoll(channel, name);
    else socket.send("pusher:subscribe", { channel: name });
    return channel;
  }
  function leave(channel, name) {
    channels.delete(name);
    channel.stopLongPoll?.();
    socket.send("pusher:unsubscribe", { channel: name });
    if (channels.size) return;
    linger = setTimeout(() => {
      socket.close();
      onClosed();
    }, LINGER_MS);
  }
  return (name, listener) => {
    const channel = channels.get(name) ?? join(name);
    channel.listeners.add(listener);
    if (channel.lastReason) listener(channel.lastReason);
    return () => {
      if (channel.listeners.delete(listener) && !channel.listeners.size) leave(channel, name);
    };
  };
}

// src/poller.ts
var FALLBACK_GROWTH = 1.5;
var LONGEST_FALLBACK_MS = 6e4;
function startPoller(poll, fallback, onSettled) {
  let wanted;
  let running = false;
  let stopped = false;
  let failures = 0;
  let patience = fallback;
  let timer = setTimeout(request, fallback, "fallback");
  function request(reason) {
    if (wanted !== "reconnect") wanted = reason;
    if (running || stopped) return;
    running = true;
    void Promise.resolve().then(drain);
  }
  async function drain() {
    while (wanted && !stopped) {
      const reason = wanted;
      wanted = void 0;
      clearTimeout(timer);
      let next = "fallback";
      let delay;
      try {
        if (!await poll(reason)) onSettled();
        failures = 0;
        const longer = Math.max(fallback, Math.min(patience * FALLBACK_GROWTH, LONGEST_FALLBACK_MS));
        delay = patience = reason === "fallback" ? longer : fallback;
      } catch (error) {
        console.warn("sidefetch: poll failed and will be tried again", error);
        next = reason;
        delay = backoff(++failures);
      }
      if (!stopped) timer = setTimeout(request, delay, next);
    }
    running = false;
  }
  return {
    request,
    stop() {
      stopped = true;
      clearTimeout(timer);
    }
  };
}

// src/index.ts
var DEFAULT_FALLBACK_MS = 1e4;
var LONGEST_TIMER_MS = 2 ** 31 - 1;
var scriptUrl = globalThis.document?.currentScript?.src;
var defaultUrl = scriptUrl ? new URL(scriptUrl).origin : globalThis.location?.origin;
var hubs = /* @__PURE__ */ new Map();
function hubFor({ key, url, socketUrl }) {
  const base = (socketUrl || url || defaultUrl)?.replace(/\/+$/, "");
  if (!base) throw new TypeError("sidefetch: watch needs a url or a socketUrl");
  const app = encodeURIComponent(key || "sidefetch");
  const id = `${base}/app/${app}?protocol=7`;
  const longPollUrl = socketUrl ? void 0 : `${base}/poll/${app}/`;
  const hub = hubs.get(id) ?? openHub(id.replace(/^http/, "ws"), longPollUrl, () => hubs.delete(id));
  hubs.set(id, hub);
  return hub;
}
function watch(options) {
  const { channel, poll, fallback } = options;
  if (!channel || typeof poll !== "function") throw new TypeError("sidefetch: watch needs a channel and a poll function");
  const listen = hubFor(options);
  const delay = fallback && fallback > 0 ? Math.min(fallback, LONGEST_TIMER_MS) : DEFAULT_FALLBACK_MS;
  const poller = startPoller(poll, delay, stop);
  const leave = listen(channel, poller.request);
  function stop() {
    poller.stop();
    leave();
  }
  return { stop };
}
export {
  watch
};
