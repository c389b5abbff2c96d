// Draws the data that report.c wrote. Text from the run is only ever set as text, never as markup.
'use strict';

const byId = id => document.getElementById(id);
const data = JSON.parse(byId('data').textContent);
const style = getComputedStyle(document.documentElement);
const colour = name => style.getPropertyValue(`--${name}`);
const rem = () => parseFloat(style.fontSize);

const PLAY_SECONDS = 15; // to cross what is in view
const ACCURACY_BINS = 60;
const duration = Math.max(data.checkpoints.at(-1).time, 1);
// Several events may share a time, so `news` says which of them is meant.
const view = {time: duration, news: data.news.length - 1, zoom: 1, left: 0, loop: 0, playing: null};

const count = number => number.toLocaleString('en-US');
const counted = (number, one, many) => `${count(number)} ${number === 1 ? one : many}`;
const percent = share => `${share < 0.99 ? Math.round(100 * share) : Math.floor(1000 * share) / 10}%`;
const lastAt = (items, time) => items.findLastIndex(item => item.time <= time);

function timeText(nanoseconds, digits = 2) {
  const [size, unit] = duration < 1e9 ? [1e6, 'ms'] : [1e9, 's'];
  return `${(nanoseconds / size).toFixed(digits)} ${unit}`;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// ---- What the three pictures share: a time axis, with labels to its left.

function prepare(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext('2d');
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `${0.9 * rem()}px system-ui, sans-serif`;
  pen.textBaseline = 'middle';
  return pen;
}

function axisOf(canvas) {
  const left = Math.min(11 * rem(), canvas.clientWidth / 3);
  const right = canvas.clientWidth - rem();
  const span = duration / view.zoom;
  return {
    left, right, span,
    x: time => left + (time - view.left) / span * (right - left),
    time: x => view.left + (x - left) / (right - left) * span,
  };
}

function label(pen, axis, text, y) {
  let shown = [...text];
  while (shown.length > 2 && pen.measureText(shown.join('')).width > axis.left - 8)
    shown = [...shown.slice(0, -2), '…'];
  pen.fillStyle = colour('ink');
  pen.textAlign = 'right';
  pen.fillText(shown.join(''), axis.left - 6, y);
}

// Draws within the axis, then veils the future and adds the ticks.
function plot(pen, axis, height, draw) {
  pen.save();
  pen.beginPath();
  pen.rect(axis.left, 0, axis.right - axis.left + 2, height);
  pen.clip();
  draw();
  const now = axis.x(view.time);
  pen.fillStyle = 'rgba(255, 255, 255, 0.8)';
  pen.fillRect(now, 0, axis.right - now + 2, height);
  pen.fillStyle = colour('ink');
  pen.fillRect(now - 1, 0, 2, height);
  pen.restore();

  const least = axis.span * 6 * rem() / (axis.right - axis.left);
  const step = [1, 2, 5, 10].map(n => n * 10 ** Math.floor(Math.log10(least))).find(n => n >= least);
  const digits = Math.max(0, (duration < 1e9 ? 6 : 9) - Math.floor(Math.log10(step)));
  pen.fillStyle = colour('faint');
  pen.textAlign = 'center';
  for (let time = Math.ceil(view.left / step) * step; axis.x(time) < axis.right - rem(); time += step) {
    pen.fillRect(axis.x(time), height, 1, 4);
    pen.fillText(timeText(time, digits), axis.x(time), height + 0.85 * rem());
  }
}

// ---- Workers

const shapes = {
  executing(pen, x, y, width, height) {
    pen.fillStyle = colour('ink');
    pen.fillRect(x, y + height / 2, width, height / 2);
  },
  hit(pen, x, y, width, height) {
    pen.fillStyle = colour('hit');
    pen.fillRect(x, y, width, height);
  },
  dropped(pen, x, y, width, height) {
    pen.fillStyle = colour('dropped');
    pen.fillRect(x, y + height * 0.35, width, height * 0.3);
  },
  miss(pen, x, y, width, height) {
    pen.fillStyle = colour('miss');
    pen.fillRect(x, y, Math.max(width, 2), height);
    pen.fillStyle = colour('paper');
    for (let stripe = 1; stripe < 5; stripe += 2)
      pen.fillRect(x, y + height * stripe / 5, Math.max(width, 2), height / 7);
  },
};

// In the main run's lane.
const marks = {
  executing: shapes.executing,
  hit(pen, x, y, width, height) {
    pen.fillStyle = colour('hit');
    pen.fillRect(x - 1, y + height * 0.1, width + 1, height * 0.35);
  },
  miss(pen, x, y, width, height) {
    const size = height / 2;
    pen.strokeStyle = colour('miss');
    pen.lineWidth = 2.5;
    pen.beginPath();
    for (let at = x; at < x + width; at += size)
      for (const side of [-size / 2, size / 2]) {
        pen.moveTo(at - side, y);
        pen.lineTo(at + side, y + size);
      }
    pen.stroke();
  },
};

function laneName(index) {
  const first = (index - 1) * data.workersPerLane + 1;
  const last = index === data.lanes.length - 1 ? data.workers : index * data.workersPerLane;
  return index === 0 ? 'main run' : first === last ? `worker ${first}` : `workers ${first}–${last}`;
}

function drawLane(pen, axis, lane, kinds, y, height) {
  for (const [kind, draw] of Object.entries(kinds))
    for (let spans = lane[kind], i = 0; i < spans.length; i += 2) {
      const from = Math.max(axis.x(spans[i]), 0);
      const to = Math.min(axis.x(spans[i] + spans[i + 1]), axis.right + 2);
      if (from <= to)
        draw(pen, from, y, Math.max(to - from - (to - from > 4), 1), height);
    }
}

function drawTimeline() {
  const canvas = byId('timeline');
  const mainHeight = 2 * rem();
  const pitch = Math.min(1.5 * rem(), 17 * rem() / Math.max(data.lanes.length - 1, 1));
  const top = index => mainHeight + 0.5 * rem() + (index - 1) * pitch;
  const height = top(data.lanes.length);
  const pen = prepare(canvas, height + 1.5 * rem());
  const axis = axisOf(canvas);
  const {executing, ...jobs} = shapes;
  label(pen, axis, laneName(0), mainHeight * 0.7);
  for (let i = 1; i < data.lanes.length; i += Math.ceil(1.3 * rem() / pitch))
    label(pen, axis, laneName(i), top(i) + pitch * 0.4);
  plot(pen, axis, height, () => {
    drawLane(pen, axis, data.lanes[0], marks, 2, mainHeight - 2);
    for (let i = 1; i < data.lanes.length; i++) {
      pen.fillStyle = colour('shade');
      pen.fillRect(axis.left, top(i), axis.right - axis.left, pitch * 0.8);
      drawLane(pen, axis, data.lanes[i], jobs, top(i), pitch * 0.8);
    }
  });
}

// ---- Bits

// Gives each word a picture with a column for each look, and a row for each bit that ever changed.
function paintWord(word) {
  const values = word.values.map(value => value && BigInt(`0x${value}`));
  const first = values.find(value => value !== null);
  let changed = values.reduce((bits, value) => value === null ? bits : bits | value ^ first, 0n);
  for (const wrong of Object.values(word.wrong))
    changed |= BigInt(`0x${wrong}`);
  word.bits = Array.from({length: 64}, (_, i) => BigInt(63 - i)).filter(bit => changed >> bit & 1n);
  word.picture = document.createElement('canvas');
  word.picture.width = Math.max(values.length, 1);
  word.picture.height = Math.max(word.bits.length, 1);
  const pen = word.picture.getContext('2d');
  const image = pen.createImageData(word.picture.width, word.picture.height);
  const pixels = new Uint32Array(image.data.buffer);
  const [zero, one, mistaken] = [0xfff7f4f2, 0xff30241b, 0xff005ed5];
  values.forEach((value, column) => {
    const wrong = BigInt(`0x${word.wrong[column] ?? 0}`);
    if (value !== null)
      word.bits.forEach((bit, row) => {
        pixels[row * image.width + column] = wrong >> bit & 1n ? mistaken : value >> bit & 1n ? one : zero;
      });
  });
  pen.putImageData(image, 0, 0);
}

function drawBits() {
  const loop = data.loops[view.loop];
  const canvas = byId('bits');
  canvas.hidden = !loop?.words.length;
  if (canvas.hidden)
    return;
  const rows = loop.words.reduce((sum, word) => sum + word.bits.length, 0);
  const pitch = Math.max(1, Math.min(rem() / 3, Math.floor(14 * rem() / rows)));
  const gap = 0.7 * rem();
  const heights = loop.words.map(word => Math.max(word.bits.length * pitch, 2 * rem()));
  const height = heights.reduce((sum, each) => sum + each + gap, 0);
  const pen = prepare(canvas, height + 1.5 * rem());
  const axis = axisOf(canvas);
  const column = loop.times.findLastIndex(time => time <= view.time);
  const tops = heights.map((_, i) => heights.slice(0, i).reduce((sum, each) => sum + each + gap, gap));
  loop.words.forEach((word, i) => {
    const value = word.values[column] && BigInt(`0x${word.values[column]}`);
    const middle = tops[i] + heights[i] / 2;
    label(pen, axis, word.name, middle - rem() / 2);
    if (word.values[column])
      label(pen, axis, value < 2n ** 32n ? `${value}` : `0x${word.values[column]}`, middle + rem() / 2);
  });
  plot(pen, axis, height, () => {
    pen.imageSmoothingEnabled = false;
    // A look stands until the next one, unless the loop was left meanwhile.
    const gaps = loop.times.slice(1).map((time, i) => time - loop.times[i]).sort((a, b) => a - b);
    const longest = 4 * (gaps[Math.floor(gaps.length * 0.95)] ?? duration / 100);
    const columns = loop.times.map((time, at) => {
      const end = Math.min(loop.times[at + 1] ?? time + longest / 4, time + longest);
      const from = Math.round(axis.x(time));
      return {at, from, width: Math.max(Math.round(axis.x(end)) - from, 1)};
    }).filter(({from, width}) => from + width >= axis.left && from <= axis.right);
    loop.words.forEach((word, i) => {
      const draw = (at, from, width) =>
        pen.drawImage(word.picture, at, 0, 1, word.picture.height, from, tops[i], width, heights[i]);
      for (const {at, from, width} of columns)
        draw(at, from, width);
      for (const {at, from, width} of columns.filter(each => word.wrong[each.at])) {
        draw(at, from, Math.max(width, 3));
        marks.miss(pen, from + Math.max(width, 3) / 2, tops[i] - gap + 2, 1, 2 * gap - 6);
      }
    });
  });
}

// ---- Accuracy

function accuracySeries(name) {
  const points = [];
  const score = time => data.checkpoints[lastAt(data.checkpoints, time)]?.scores[name] ?? [0, 0];
  const step = duration / view.zoom / ACCURACY_BINS;
  for (let bin = Math.floor(view.left / step), left = ACCURACY_BINS; left >= 0; bin++, left--) {
    const [before, after] = [score(bin * step), score((bin + 1) * step)];
    if (after[1] > before[1])
      points.push({from: bin * step, to: (bin + 1) * step,
                   share: (after[0] - before[0]) / (after[1] - before[1])});
  }
  return points;
}

const finalScores = Object.entries(data.checkpoints.at(-1).scores).filter(([, score]) => score[1] > 0);

function drawAccuracy() {
  const canvas = byId('accuracy');
  canvas.hidden = finalScores.length === 0;
  const pitch = 3.4 * rem();
  const tall = pitch - 0.8 * rem();
  const pen = prepare(canvas, finalScores.length * pitch + 1.5 * rem());
  const axis = axisOf(canvas);
  if (canvas.hidden)
    return;
  finalScores.forEach(([name, [right, all]], i) => {
    label(pen, axis, name === 'workers' ? 'bits that jobs read' : `${name} learner`, (i + 0.45) * pitch);
    label(pen, axis, `${percent(right / all)} of ${count(all)}`, (i + 0.8) * pitch);
  });
  plot(pen, axis, finalScores.length * pitch, () => finalScores.forEach(([name], i) => {
    const bottom = (i + 1) * pitch;
    pen.fillStyle = colour('shade');
    pen.fillRect(axis.left, bottom - tall, axis.right - axis.left, tall);
    for (const {from, to, share} of accuracySeries(name)) {
      const [x, width] = [axis.x(from), axis.x(to) - axis.x(from) - 1];
      shapes.hit(pen, x, bottom - share * tall, width, share * tall);
      if (share < 1)
        shapes.miss(pen, x, bottom - tall, width, (1 - share) * tall);
    }
  }));
}

// ---- Text

function fillLegend(id, entries) {
  for (const [text, draw] of entries) {
    const swatch = element('canvas');
    byId(id).append(element('span', swatch, text));
    draw(prepare(swatch, rem()), 0, 0, 1.5 * rem(), rem());
  }
}

function fillCauses() {
  const misses = data.checkpoints.at(-1).misses;
  const culprits = data.loops.flatMap(loop => loop.words).filter(word => word.misses > 0)
    .sort((a, b) => b.misses - a.misses).slice(0, 8).map(word => `${word.name} (${count(word.misses)})`);
  byId('causes-help').textContent = misses === 0 ? 'There were no misses.' :
    'A miss costs only time: the result is thrown away, and the main run does the work itself.' +
    (culprits.length > 0 ? ` To blame: ${culprits.join(', ')}.` : '');
  for (const cause of data.causes) {
    const bar = Object.assign(element('div'), {className: 'bar'});
    bar.style.width = percent(cause.count / misses);
    byId('causes').append(element('tr', ...[cause.name, bar, count(cause.count), cause.meaning]
      .map(cell => element('td', cell))));
  }
}

function fillLoop() {
  const loop = data.loops[view.loop];
  byId('loop').hidden = byId('bits-legend').hidden = !loop;
  if (!loop) {
    byId('bits-help').textContent = 'No loop was followed: the run was too short, or it had no workers.';
    byId('words').replaceChildren(element('li', 'No loop was followed.'));
    return;
  }
  loop.words.filter(word => !word.picture).forEach(paintWord);
  byId('bits-help').textContent = 'What one iteration hands to the next. A row is a bit, ' +
    'the lowest at the bottom. A column is a look at the state, while ascvm follows the loop' +
    (loop.stride > 1 ? `; one in ${count(loop.stride)} is shown.` : '.');
  byId('words').replaceChildren(
    ...loop.words.map(word => element('li', element('code', word.name), ` ${word.role}`)));
  byId('listing').replaceChildren(...loop.listing.map(line => line.address ?
    element('tr', ...[line.address, line.text, line.note].map(cell => element('td', cell))) :
    element('tr', Object.assign(element('td', line.text), {colSpan: 3, className: 'source'}))));
}

function fillPage() {
  const {run} = data;
  document.title = `${data.command} – ascvm report`;
  byId('command').textContent = data.command;
  byId('setting').textContent =
    (data.simulated ? `${counted(data.workers + 1, 'simulated core', 'simulated cores')}; all times are simulated` :
      `${counted(data.workers, 'worker', 'workers')}; real time`) +
    ` · ${run.engine} engine · ${count(run.instructions)} instructions · exit status ${run.exit_status}`;
  byId('speedup-name').textContent = data.simulated ? 'Simulated speedup' : 'Estimated speedup';
  byId('lanes-help').textContent = `There were ${count(data.jobs)}.` +
    (data.workersPerLane > 1 ? ` A lane holds ${data.workersPerLane} workers.` : '') +
    (data.grain > 0 ? ` Bars less than ${(data.grain / 1e6).toPrecision(2)} ms apart are merged.` : '');
  byId('accuracy-help').textContent = finalScores.length === 0 ? 'No prediction was put to the test.' :
    'A full bar means always right, and stripes mean wrong. A learner is scored only while it is trusted.';
  byId('output').textContent = (data.output || '(none)') +
    (data.outputLeftOut > 0 ? `\n… and ${count(data.outputLeftOut)} more bytes` : '');
  for (let zoom = 1; zoom <= 4096; zoom *= 4)
    byId('zoom').add(new Option(`${count(zoom)}×`, zoom));
  data.loops.forEach((loop, i) => byId('loop').add(new Option(
    `${loop.place} (${counted(loop.hits, 'hit', 'hits')}, ${counted(loop.misses, 'miss', 'misses')})`, i)));
  data.news.forEach((item, i) => byId('news').append(
    element('li', Object.assign(element('button', item.text), {onclick: () => goToNews(i)}))));

  const middle = draw => (pen, x, y, width, height) => draw(pen, width / 2, 1, 1, 2 * height - 4);
  const cell = name => (pen, ...box) => {
    pen.fillStyle = colour(name);
    pen.fillRect(...box);
  };
  fillLegend('timeline-legend', [
    ['main run executes', shapes.executing], ['it skips ahead', middle(marks.hit)],
    ['it finds a miss', middle(marks.miss)], ['job used (hit)', shapes.hit],
    ['job wrong (miss)', shapes.miss], ['job never needed', shapes.dropped]]);
  fillLegend('bits-legend', [['1', cell('ink')], ['0', cell('shade')],
                             ['a worker guessed some of these bits wrong', middle(marks.miss)]]);
  fillCauses();
  fillLoop();
}

// ---- Playback

function render() {
  const now = data.checkpoints[lastAt(data.checkpoints, view.time)] ??
    {speedup: 1, hits: 0, misses: 0, skipped: 0, executed: 0};
  const span = duration / view.zoom;
  if (view.time < view.left || view.time > view.left + span)
    view.left = view.time - span / 4;
  view.left = Math.max(0, Math.min(view.left, duration - span));

  byId('scrub').value = view.time / duration;
  byId('clock').textContent = `${timeText(view.time)} of ${timeText(duration)}`;
  byId('play').textContent = view.playing ? 'Pause' : 'Play';
  byId('speedup').textContent = `${now.speedup.toFixed(2)}×`;
  byId('skipped').textContent = percent(now.skipped / Math.max(now.skipped + now.executed, 1));
  byId('hits').textContent = count(now.hits);
  byId('misses').textContent = count(now.misses);
  const headline = data.news[view.news]?.text ?? 'The program starts.';
  if (byId('headline').textContent !== headline)
    byId('headline').textContent = headline;
  [...byId('news').children].forEach((item, i) => item.classList.toggle('current', i === view.news));
  drawTimeline();
  drawBits();
  drawAccuracy();
}

function seek(time) {
  view.time = Math.max(0, Math.min(time, duration));
  view.news = lastAt(data.news, view.time);
  render();
}

function pause() {
  clearInterval(view.playing);
  view.playing = null;
}

// Stepping on from the end starts over, since the page opens there.
function goToNews(index) {
  pause();
  view.news = Math.max(index, 0) % data.news.length;
  view.time = data.news[view.news].time;
  render();
}

function playOrPause() {
  if (view.playing) {
    pause();
    render();
    return;
  }
  let last = performance.now();
  view.playing = setInterval(() => {
    const elapsed = performance.now() - last;
    const time = view.time + elapsed / 1000 / PLAY_SECONDS * duration / view.zoom;
    last += elapsed;
    if (time >= duration)
      pause();
    seek(time);
  }, 33);
  seek(view.time >= duration ? 0 : view.time);
}

function scrubTo(time) {
  pause();
  seek(time);
}

function connectControls() {
  byId('play').onclick = playOrPause;
  byId('previous').onclick = () => goToNews(view.news - (data.news[view.news]?.time === view.time));
  byId('next').onclick = () => goToNews(view.news + 1);
  byId('scrub').oninput = event => scrubTo(event.target.value * duration);
  byId('zoom').onchange = event => {
    view.zoom = Number(event.target.value);
    view.left = view.time - duration / view.zoom / 2;
    render();
  };
  byId('loop').onchange = event => {
    view.loop = Number(event.target.value);
    fillLoop();
    render();
  };
  for (const canvas of ['timeline', 'bits', 'accuracy'].map(byId))
    canvas.onpointerdown = canvas.onpointermove = event => {
      const axis = axisOf(canvas);
      if (event.buttons === 1)
        scrubTo(axis.time(Math.max(axis.left, Math.min(event.offsetX, axis.right))));
    };
  onkeydown = event => {
    const button = {' ': 'play', ArrowLeft: 'previous', ArrowRight: 'next'}[event.key];
    const isTaken = event.target.matches?.(event.key === ' ' ? 'button, select' : 'input, select');
    if (!button || isTaken || event.altKey || event.ctrlKey || event.metaKey)
      return;
    event.preventDefault();
    byId(button).click();
  };
  onresize = render;
}

fillPage();
connectControls();
render();
