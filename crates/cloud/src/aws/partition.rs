//! AWS partitions and their DNS names, from the SDKs' `partitions.json`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Partition {
    /// As it appears in an ARN.
    pub id: &'static str,
    pub dns_suffix: &'static str,
    pub dual_stack_suffix: &'static str,
}

const BY_REGION_PREFIX: [(&str, &str, &str, &str); 7] = [
    ("cn-", "aws-cn", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "aws-eusc", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-gov-", "aws-us-gov", "amazonaws.com", "api.aws"),
    ("us-iso-", "aws-iso", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "aws-iso-b", "sc2s.sgov.gov", "api.aws.scloud"),
    ("eu-isoe-", "aws-iso-e", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-isof-", "aws-iso-f", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
];

impl Partition {
    pub fn of_region(region: &str) -> Self {
        let found = BY_REGION_PREFIX.into_iter().find(|(prefix, ..)| region.starts_with(prefix));
        let (_, id, dns_suffix, dual_stack_suffix) = found.unwrap_or(("", "aws", "amazonaws.com", "api.aws"));
        Self { id, dns_suffix, dual_stack_suffix }
    }

    /// The public endpoint of a regional service.
    pub(super) fn endpoint(self, prefix: &str, region: &str, fips: bool, dual_stack: bool) -> String {
        // GovCloud's ordinary STS and EKS endpoints are its FIPS ones, and have no `-fips` twin.
        let has_twin = self.id != "aws-us-gov" || dual_stack || !matches!(prefix, "sts" | "eks" | "ssm" | "ec2");
        let suffix = if dual_stack { self.dual_stack_suffix } else { self.dns_suffix };
        match (fips && has_twin, prefix) {
            (true, "eks") if self.id == "aws" && !dual_stack => format!("https://fips.eks.{region}.{suffix}"),
            (true, _) => format!("https://{prefix}-fips.{region}.{suffix}"),
            (false, _) => format!("https://{prefix}.{region}.{suffix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Partition;

    #[test]
    fn endpoints_follow_the_partition() {
        let endpoint = |region, fips| Partition::of_region(region).endpoint("sts", region, fips, false);
        assert_eq!(endpoint("eu-west-1", false), "https://sts.eu-west-1.amazonaws.com");
        assert_eq!(endpoint("us-east-1", true), "https://sts-fips.us-east-1.amazonaws.com");
        assert_eq!(endpoint("us-gov-west-1", true), "https://sts.us-gov-west-1.amazonaws.com");
        assert_eq!(endpoint("cn-north-1", false), "https://sts.cn-north-1.amazonaws.com.cn");
        assert_eq!(endpoint("us-isob-east-1", false), "https://sts.us-isob-east-1.sc2s.sgov.gov");
        assert_eq!(endpoint("eusc-de-east-1", false), "https://sts.eusc-de-east-1.amazonaws.eu");
    }
}
