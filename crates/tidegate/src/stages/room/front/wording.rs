//! The page's words, in English and in Chinese.

use std::time::Duration;

use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Wording {
    pub lang: &'static str,
    name: &'static str,
    position: &'static str,
    estimate: &'static str,
    progress: &'static str,
    opens_in: &'static str,
    enters_in: &'static str,
    leave: &'static str,
    offline: &'static str,
    pub spans: Spans,
    /// Each view's name, heading and explanation.
    pub views: [(&'static str, &'static str, &'static str); 12],
}

/// `#` stands for a number.
#[derive(Serialize)]
pub(super) struct Spans {
    unknown: &'static str,
    moments: &'static str,
    minutes: &'static str,
    hours: &'static str,
}

#[rustfmt::skip]
pub(super) const ENGLISH: Wording = Wording {
    lang: "en",
    name: "Waiting room",
    position: "Your place in line",
    estimate: "Estimated wait",
    progress: "Your progress",
    opens_in: "Doors open in",
    enters_in: "Your entry time is in",
    leave: "Leave the line",
    offline: "The connection was lost. Trying again; your place is kept.",
    spans: Spans { unknown: "not known yet", moments: "under a minute", minutes: "about # min", hours: "about # hours" },
    views: [
        ("open", "You’re in line", "Keep this page open and you’ll be taken in when it’s your turn. Reloading keeps your place."),
        ("early", "You’re here early", "Everyone waiting when the doors open gets a place at random, so there’s no need to reload."),
        ("booked", "Your entry is booked", "Keep this page open, or come back at your time, and you’ll go ahead of the line."),
        ("paused", "The line is paused", "Nobody is going in just now. Keep this page open and you’ll keep your place."),
        ("held", "Entry has closed", "If it opens again, you’ll keep your place for as long as this page is open."),
        ("admitted", "It’s your turn", "Taking you in…"),
        ("closed", "Entry is closed", "Nobody can join the line just now. This page will keep trying."),
        ("full", "The line is full", "This page will keep trying, and join the line as soon as it can."),
        ("crowded", "Too many from your network", "Too many visitors who share your address are here already. This page will keep trying."),
        ("unavailable", "One moment, please", "The line can’t be reached just now. This page will keep trying."),
        ("refused", "You can’t join the line", "Your ticket or sign-in wasn’t accepted."),
        ("left", "You’ve left the line", "You can close this page."),
    ],
};

#[rustfmt::skip]
const CHINESE: Wording = Wording {
    lang: "zh-Hans",
    name: "排队等候室",
    position: "当前排队位置",
    estimate: "预计等待",
    progress: "排队进度",
    opens_in: "距离开放还有",
    enters_in: "距离您的入场时间还有",
    leave: "退出排队",
    offline: "网络连接已中断，正在重试。您的位置仍会保留。",
    spans: Spans { unknown: "暂时无法估计", moments: "不到 1 分钟", minutes: "约 # 分钟", hours: "约 # 小时" },
    views: [
        ("open", "您正在排队", "请保持本页面打开，轮到您时将自动进入。刷新页面不会影响您的位置。"),
        ("early", "活动尚未开始", "开放时，所有已在等候的访客将随机排序，无需反复刷新。"),
        ("booked", "您已预约入场", "请保持本页面打开，或在入场时间回来，届时可优先进入。"),
        ("paused", "排队已暂停", "目前暂停入场。请保持本页面打开，您的位置将会保留。"),
        ("held", "入场已关闭", "只要本页面保持打开，重新开放时您的位置仍然有效。"),
        ("admitted", "轮到您了", "正在为您跳转…"),
        ("closed", "入场已关闭", "目前无法加入排队，本页面将自动重试。"),
        ("full", "排队人数已满", "本页面将自动重试，一有空位就为您排队。"),
        ("crowded", "当前网络的访客过多", "与您使用同一网络地址的访客已达上限，本页面将自动重试。"),
        ("unavailable", "请稍候", "暂时无法连接排队服务，本页面将自动重试。"),
        ("refused", "无法加入排队", "您的入场凭证或登录信息无效。"),
        ("left", "您已退出排队", "现在可以关闭本页面。"),
    ],
};

impl Wording {
    /// The language that the request likes better, and English if it names neither.
    pub fn asked_for(languages: &str) -> &'static Self {
        let known = languages.split(',').filter_map(|item| {
            let (tag, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight: f32 = weight.trim().strip_prefix("q=")?.parse().ok()?;
            let language = tag.trim().split('-').next()?;
            let is_it = |it: &&Self| it.lang[..2].eq_ignore_ascii_case(language);
            Some(([&ENGLISH, &CHINESE].into_iter().find(is_it)?, weight)).filter(|_| weight > 0.0)
        });
        known
            .reduce(|best, next| if next.1 > best.1 { next } else { best })
            .map_or(&ENGLISH, |it| it.0)
    }
}

impl Spans {
    /// No more exact than an estimate deserves. The page's script rounds the same way.
    pub fn in_words(&self, wait: Option<Duration>) -> String {
        match wait.map(|wait| wait.as_secs()) {
            None => self.unknown.into(),
            Some(..60) => self.moments.into(),
            Some(seconds @ ..7_200) => {
                self.minutes.replace('#', &((seconds + 30) / 60).to_string())
            }
            Some(seconds) => self.hours.replace('#', &((seconds + 1_800) / 3_600).to_string()),
        }
    }
}
