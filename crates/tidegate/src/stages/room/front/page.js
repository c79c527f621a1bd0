"use strict";
{
  const room = JSON.parse(document.currentScript.dataset.room);
  const each = (selector, act) => document.querySelectorAll(selector).forEach(act);
  const fill = (name, text) =>
    each(`[data-tidegate="${name}"]`, (element) => {
      // A screen reader would read even unchanged text again.
      if (element.textContent !== text) element.textContent = text;
    });
  const pad = (number) => String(number).padStart(2, "0");
  let startsAt, pollAt, timer, failures = 0;

  const inWords = (ms) => {
    if (ms == null) return room.spans.unknown;
    if (ms < 60e3) return room.spans.moments;
    if (ms < 7200e3) return room.spans.minutes.replace("#", Math.round(ms / 60e3));
    return room.spans.hours.replace("#", Math.round(ms / 3600e3));
  };

  const count = () => {
    if (startsAt == null) return;
    const left = Math.max(0, Math.ceil((startsAt - Date.now()) / 1e3));
    const hours = Math.floor(left / 3600), minutes = Math.floor(left / 60) % 60;
    fill("countdown", `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(left % 60)}`);
  };

  const viewOf = ({ state, phase, booked }) => {
    if (state === "admitted") return state;
    if (phase === "closed") return "held";
    return booked && phase !== "paused" ? "booked" : phase;
  };

  const show = (visit) => {
    const [view, title, explanation] = room.views.find(([name]) => name === viewOf(visit));
    each("[data-tidegate-in]", (element) => {
      element.hidden = !element.dataset.tidegateIn.split(" ").includes(view);
    });
    fill("title", title);
    fill("explanation", explanation);
    fill("message", visit.message ?? "");
    fill("position", visit.position?.toLocaleString("en") ?? "");
    fill("eta", inWords(visit.eta_ms));
    each('[data-tidegate="progress"]', (bar) => (bar.value = visit.progress ?? bar.value));
  };

  const plan = ({ poll_after_ms, starts_in_ms }) => {
    startsAt = starts_in_ms == null ? null : Date.now() + starts_in_ms;
    pollAt = Date.now() + poll_after_ms;
    timer = setTimeout(poll, poll_after_ms);
  };

  async function poll() {
    clearTimeout(timer);
    pollAt = Infinity;
    try {
      const answer = await fetch(room.url, { signal: AbortSignal.timeout?.(10e3) });
      if (answer.status >= 500 || answer.status === 429) throw new Error(answer.statusText);
      const visit = answer.headers.get("content-type")?.includes("json") && (await answer.json());
      // The place is gone, or the whole room is and the site has answered: the address knows what next.
      if (!visit?.ticket) return location.reload();
      show(visit);
      if (visit.state === "admitted") return location.reload();
      failures = 0;
      plan(visit);
    } catch {
      const backOff = Math.min(2 ** failures++, 16) * (500 + 1e3 * Math.random());
      plan({ poll_after_ms: backOff, starts_in_ms: startsAt && startsAt - Date.now() });
    }
    each('[data-tidegate="offline"]', (note) => (note.hidden = failures < 2));
  }

  // Timers stand still while a phone sleeps.
  document.addEventListener("visibilitychange", () => Date.now() >= pollAt && poll());
  setInterval(count, 250);
  plan(room);
}
