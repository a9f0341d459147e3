import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Poller } from "../lib/live.js";
import { link } from "../lib/route.js";
import { button, card, heading, loaded, notice } from "../parts/basics.js";
import { source } from "../parts/code.js";
import { ask, attempt } from "../parts/dialog.js";
import { figures } from "../parts/figures.js";
import { invoke } from "../parts/send.js";
import { pipelineBadge } from "../parts/state.js";
import { steps } from "../parts/steps.js";
import { Tap } from "../parts/tap.js";

export function pipelineView({ id, signal, daemon: daemonPoller }) {
  const tap = new Tap(id, signal);
  const poller = new Poller(load, signal);

  async function load(before) {
    const { loadedAt } = daemonPoller.value.status;
    if (before?.loadedAt === loadedAt) return before;
    const [definition, lines] = await Promise.all([get(path`pipelines/${id}`), get(path`pipelines/${id}/source`)]);
    return { definition, lines, loadedAt };
  }

  function actions(live) {
    const [label, sign, verb] = live.paused ? ["Resume", "play", "resume"] : ["Pause", "pause", "pause"];
    async function pauseOrResume() {
      await post(path`pipelines/${id}/${verb}`);
      await daemonPoller.refresh();
    }
    const askFirst = () =>
      ask({
        title: `Pause ${live.name}?`,
        content: h("p", "It answers webhooks. While it is paused, their senders get 503 and nothing is kept."),
        verb: "Pause",
        danger: true,
        action: pauseOrResume,
      });
    return [
      button(label, live.answersWebhooks && !live.paused ? askFirst : attempt(pauseOrResume), { sign }),
      button("Invoke", () => invoke(live, { stay: tap.isOn }), { kind: "primary", sign: "play" }),
    ];
  }

  return (daemon) =>
    loaded(poller, ({ definition, lines }) => {
      const live = daemon.pipelines.get(definition.id);
      const labels = [definition.labels ?? []].flat().map((label) => h("span.badge.muted", label));
      const inFlow = h("a.button", { href: link("flow", "", { focus: `pipeline:${definition.id}` }) }, "Show in flow");
      return [
        heading(definition.name, {
          within: { title: "Pipelines", section: "pipelines" },
          beside: [pipelineBadge(definition.id, daemon), labels],
          actions: [inFlow, live && actions(live)],
        }),
        definition.description && h("p.muted", definition.description),
        live?.paused && live.answersWebhooks && notice("warn", "Its webhooks are answered 503 while it is paused"),
        live && [figures(daemon, live), steps(live.steps, live.id, { remark: "since start", source: lines })],
        h("div.split", config(lines), live && tap.draw(live.steps, daemon.status.loadedAt)),
      ];
    });
}

function config(lines) {
  const remark =
    !lines.verbatim && h("footer.row.muted", "This is the running definition, and not the text of a file.");
  return card("Config", h("code.muted", lines.file), source(lines), remark);
}
