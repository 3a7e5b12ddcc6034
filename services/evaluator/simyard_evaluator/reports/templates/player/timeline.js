// Charts each step's reward, the return and the predicted win probability. Each has its own scale.
const MAX_TIMELINE_BINS = 240; // A longer episode sums the rewards of several steps in one bar.

const setPath = (id, commands) => getElement(id).setAttribute("d", commands.join(""));

function renderTimeline({ replay, lastStep }) {
  const { returns, win_probabilities: winProbabilities } = replay;
  const stride = Math.ceil(lastStep / MAX_TIMELINE_BINS) || 1;
  const steps = Array.from({ length: Math.ceil(lastStep / stride) + 1 }, (_, bin) => Math.min(bin * stride, lastStep));
  const rewards = steps.map((step, bin) => returns[step] - returns[steps[bin - 1] ?? 0]);
  const sampledReturns = steps.map((step) => returns[step]);
  // Both series share the zero line, and each is scaled by its largest magnitude.
  const normalize = (values) => {
    const magnitude = Math.max(...values.map(Math.abs)) || 1;
    return values.map((value) => value / magnitude);
  };
  const [bars, curve] = [normalize(rewards), normalize(sampledReturns)];
  const [low, high] = [Math.min(0, ...bars, ...curve), Math.max(0, ...bars, ...curve)];
  const toX = (step) => step / (lastStep || 1);
  const toY = (value) => 0.95 - (0.9 * (value - low)) / (high - low || 1);
  const formatBars = (sign) =>
    bars.map((value, bin) => {
      if (Math.sign(value) !== sign) return "";
      const left = toX(steps[bin] - 0.85 * (steps[bin] - steps[bin - 1]));
      return `M${left} ${toY(0)}V${toY(value)}H${toX(steps[bin])}V${toY(0)}Z`;
    });
  const formatCurve = (heights) => heights.map((y, bin) => `${bin ? "L" : "M"}${toX(steps[bin])} ${y}`);
  setPath("zero-line", [`M0 ${toY(0)}H1`]);
  setPath("gains", formatBars(1));
  setPath("penalties", formatBars(-1));
  setPath("return-curve", formatCurve(curve.map(toY)));
  const predictedSteps = steps.filter((step) => step < winProbabilities.length);
  setPath("win-curve", formatCurve(predictedSteps.map((step) => 1 - winProbabilities[step])));
  getElement("win-key").hidden = !winProbabilities.length;
  getElement("seek").max = lastStep;
}

function renderCursor({ replay, lastStep }, step) {
  const { returns, win_probabilities: winProbabilities } = replay;
  setPath("cursor", [`M${step / (lastStep || 1)} 0V1`]);
  getElement("seek").value = step;
  let caption = `step ${step} of ${lastStep}, return ${returns[step]}`;
  if (step < winProbabilities.length) caption += `, win probability ${Math.round(100 * winProbabilities[step])}%`;
  getElement("caption").textContent = caption;
  const reward = returns[step] - (returns[step - 1] ?? 0);
  getElement("reward-key").textContent = `reward ${formatNumber(reward)}`;
  getElement("reward-key").classList.toggle("negative", reward < 0);
}
